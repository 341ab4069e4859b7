"""Tests of one configuration's exactness, in float64, that take seconds."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from l2hmc.analysis.diagnostics import SIGMAS
from l2hmc.analysis.estimate import show
from l2hmc.analysis.gamma import gamma_method
from l2hmc.configs.schema import GROUPS, Config
from l2hmc.configs.validate import replace
from l2hmc.experiment import create_experiment
from l2hmc.experiment.stages import settled_start
from l2hmc.storage.checkpoint import Checkpoint

_TOLERANCE = 1e-8
_MOST_JACOBIAN_ROWS = 1024
_SITES_A_BATCH = 2**13
_TRAJECTORIES = 32
_DESCENT_STEPS = 10


class Finding(NamedTuple):
    name: str
    passed: bool
    detail: str


def _within(name: str, differences: list[Any], tolerance: float = _TOLERANCE) -> Finding:
    worst = float(np.max([np.max(np.abs(difference)) for difference in differences]))
    return Finding(name, worst <= tolerance, f"off by {worst:.1e}, of {tolerance:.0e} allowed")


def preflight(config: Config) -> Iterator[Finding]:
    plain: dict[str, Any] = {"precision": "float64", "compile": False, "outdir": None, "stages": []}
    plain |= {"backend": None, "ds_config_path": None}
    config = replace(config, plain | {"seed": config.seed or 0, "gradient_accumulation_steps": 1})
    experiment = create_experiment(config, alone=True)
    config, trainer, beta = (
        experiment.config,
        experiment.trainer,
        config.annealing_schedule.beta_final,
    )
    chains = min(max(_SITES_A_BATCH // math.prod(config.dynamics.latvolume), 4), 64)
    equilibrium = settled_start(trainer, beta, chains, trainer.noise)
    x = trainer.lattice.links_to_numpy(equilibrium)
    yield _balance(trainer, equilibrium, beta)
    yield _descent(trainer, equilibrium, beta)

    # A new network is close to the identity, which would hide its faults.
    _shake(trainer.model)
    v = np.random.default_rng(0).normal(size=(len(x), *trainer.lattice.momentum_shape))
    there = experiment.propose(x, v, beta)
    back = experiment.propose(*there[:2], beta, forward=False)
    yield _within("inverse", [back[0] - x, back[1] - v, back[2] + there[2]])
    alone = experiment.propose(x[:1], v[:1], beta)
    yield _within("independent chains", [a - b[:1] for a, b in zip(alone, there, strict=True)])
    yield _gauge_invariance(experiment, x, beta)

    if 2 * v[0].size > _MOST_JACOBIAN_ROWS:
        small = [2] * 4 if len(config.dynamics.latvolume) == 4 else [8, 8]
        start = GROUPS[config.dynamics.group].starts[0]
        experiment = create_experiment(
            replace(
                config, {"dynamics.latvolume": small, "load": None, "start": start, "outdir": None}
            ),
            alone=True,
        )
        _shake(experiment.trainer.model)
    # Differences fail where a trajectory is chaotic, but a wrong Jacobian fails at every point.
    attempts = (_jacobian(experiment, beta, attempt) for attempt in range(3))
    yield next((found for found in attempts if found.passed), None) or _jacobian(
        experiment, beta, 3
    )


def _shake(model: Any) -> None:
    rng, arrays = np.random.default_rng(0), model.snapshot()
    for name, a in arrays.items():
        if name.startswith("params/"):
            arrays[name] = a + 0.05 * rng.normal(size=a.shape) / math.sqrt(
                a.shape[-1] if a.ndim else 1
            )
    model.restore(Checkpoint({}, {}, arrays), with_optimizer=False)


def _balance(trainer: Any, x: Any, beta: float) -> Finding:
    """exp(-dH) has heavy tails, so the verdict is on an equivalent: <acc> = 2 P(dH < 0)."""
    stepper, rows = trainer.stepper, []
    propose, chains = stepper.learned(trainer.model.weights()), stepper.observe(x)
    for index in range(_TRAJECTORIES + 8):
        chains, row = stepper.step(propose, chains, beta, trainer.noise.at(index), flow=False)
        rows.append(row)
    dH, acc = (np.stack([row[name] for row in rows[8:]], 1) for name in ("dH", "acc"))
    balance = acc - 2.0 * (dH < 0) - (dH == 0)
    error = math.sqrt((np.mean(balance**2) + 1 / balance.size) / balance.size)
    mean = gamma_method(np.exp(np.minimum(-dH, 300))).mean
    detail = f"{show(mean)}, at an acceptance of {acc.mean():.2f}"
    if acc.sum() < 5:
        return Finding("mean exp(-dH)", False, f"{detail}: lower dynamics.eps")
    return Finding("mean exp(-dH)", bool(abs(balance.mean()) < SIGMAS * error), detail)


def _descent(trainer: Any, x: Any, beta: float) -> Finding:
    model, losses = trainer.model, []
    for _ in range(_DESCENT_STEPS):
        gradients, outcome = model.gradients(x, beta, trainer.noise)
        losses.append(float(model.objective.losses(outcome.terms)["loss"]))
        model.update(gradients, {}, trainer.config.learning_rate.lr_init / 10)
    detail = f"from {losses[0]:.5g} to {min(losses[1:]):.5g} on one frozen batch"
    return Finding("loss falls", min(losses[1:]) < losses[0], detail)


def _gauge_invariance(experiment: Any, x: np.ndarray, beta: float) -> Finding:
    lattice, fields = experiment.trainer.lattice, [x[:2]]
    fields.append(lattice.gauge_transformed(np.random.default_rng(0), x[:2]))
    name = "gauge invariance"
    config = experiment.config
    if config.network.kind == "equivariant" and (config.can_wind or not config.patch):
        # Only in an abelian theory does a fixed shift commute with gauge transformations.
        # Momenta at rest look the same in every gauge.
        rest, name = np.zeros((2, *lattice.momentum_shape)), "gauge equivariance"
        fields = [experiment.propose(field, rest, beta)[0] for field in fields]
    first, second = (lattice.measure(lattice.links_from_numpy(field)) for field in fields)
    return _within(name, [first[key] - second[key] for key in first])


def _jacobian(experiment: Any, beta: float, attempt: int) -> Finding:
    """By central differences, in the coordinates exp(w) x, where the Haar measure is flat."""
    trainer, step = experiment.trainer, 1e-6
    lattice = trainer.lattice
    x = lattice.links_to_numpy(settled_start(trainer, beta, 1, trainer.noise.at(attempt)))
    v = np.random.default_rng(attempt).normal(size=(1, *lattice.momentum_shape))
    end, _, logdet = experiment.propose(x, v, beta)

    def image(shifts: np.ndarray) -> np.ndarray:
        start = lattice.links_from_numpy(np.repeat(x, len(shifts), 0))
        moved = lattice.links_to_numpy(
            lattice.drift(start, lattice.momenta_from_numpy(shifts[:, 0]))
        )
        y, w, _ = experiment.propose(moved, v + shifts[:, 1], beta)
        return np.stack([lattice.displacement(end, y), w], 1).reshape(len(shifts), -1)

    shifts = (step * np.eye(2 * v.size)).reshape(-1, 2, *v.shape[1:])
    blocks = np.array_split(shifts, max(len(shifts) // 128, 1))
    matrix = np.concatenate([image(block) - image(-block) for block in blocks]) / (2 * step)
    name = f"log-Jacobian on {'x'.join(map(str, lattice.shape))}"
    return _within(name, [np.linalg.slogdet(matrix)[1] - logdet[0]], 1e-3)
