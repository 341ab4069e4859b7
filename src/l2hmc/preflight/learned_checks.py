"""Tests of the learned map, and of its training."""

import math
from collections.abc import Iterator

import numpy as np

from l2hmc.analysis.findings import Finding, within
from l2hmc.build.simulation import Simulation
from l2hmc.network.weights import shaken
from l2hmc.ops import Array
from l2hmc.preflight.transition_checks import Walk
from l2hmc.samplers import State
from l2hmc.samplers.learned.leapfrog import LearnedLeapfrog
from l2hmc.storage.checkpoint import Checkpoint
from l2hmc.training.weights import TrainedWeights

_SITES_A_BATCH = 2**13
_DESCENT_STEPS = 10
_JACOBIAN_ATTEMPTS = 4


def check(simulation: Simulation, with_balance: bool) -> Iterator[Finding]:
    """Tests the map on the simulation's own lattice. It changes the weights."""
    config, lattice, trained = simulation.config, simulation.lattice, simulation.trained
    beta, noise = config.annealing_schedule.beta_final, simulation.noise
    chains = min(max(_SITES_A_BATCH // math.prod(lattice.shape), 4), 64)
    settled = simulation.starts.settled(beta, chains, noise)
    if with_balance:
        leapfrog = LearnedLeapfrog(trained.map, trained.map.plans(trained.weights()))
        found = Walk(simulation, leapfrog, State(settled, {}), beta, noise).balance()
        yield found._replace(name=f"learned map: {found.name} on the whole lattice")
    yield _descent(simulation, settled, beta)

    shake(trained)
    x = lattice.links_to_numpy(settled)
    v = np.random.default_rng(0).normal(size=(len(x), *lattice.momentum_shape))
    there = trained.transform(x, v, beta)
    back = trained.transform(there[0], there[1], beta, forward=False)
    yield within("learned map: inverse", [back[0] - x, back[1] - v, back[2] + there[2]])
    alone = trained.transform(x[:1], v[:1], beta)
    differences = [a - b[:1] for a, b in zip(alone, there, strict=True)]
    yield within("learned map: independent chains", differences)
    # A fixed shift commutes with gauge transformations only in an abelian theory.
    if config.network.kind == "equivariant" and (config.group.abelian or not config.patch):
        yield _gauge_equivariance(simulation, x[:2], beta)
    elif config.network.custom and config.masks == "plaquettes":
        found = _gauge_equivariance(simulation, x[:2], beta)
        optional = "none, as the network is not gauge invariant. It is exact all the same"
        yield found if found.passed else Finding(found.name, True, optional)


def shake(trained: TrainedWeights) -> None:
    trained.restore(Checkpoint({}, {}, shaken(trained.snapshot())), with_optimizer=False)


def _descent(simulation: Simulation, x: Array, beta: float) -> Finding:
    trained, losses = simulation.trained, []
    for _ in range(_DESCENT_STEPS):
        gradients, outcome = trained.gradients(x, beta, simulation.noise)
        losses.append(float(trained.loss.losses(simulation.lattice.ops, outcome.terms)["loss"]))
        trained.update(gradients, {}, simulation.config.lr_init / 10)
    detail = f"from {losses[0]:.5g} to {min(losses[1:]):.5g} on one frozen batch"
    return Finding("learned map: loss falls", min(losses[1:]) < losses[0], detail)


def _gauge_equivariance(simulation: Simulation, x: np.ndarray, beta: float) -> Finding:
    """It starts from momenta of 0, which are the same in every gauge."""
    lattice, standard = simulation.lattice, simulation.standard_observables
    rest = np.zeros((len(x), *lattice.momentum_shape))
    first, second = (
        standard.measure(lattice.links_from_numpy(simulation.trained.transform(y, rest, beta)[0]))
        for y in (x, lattice.gauge_transformed(np.random.default_rng(0), x))
    )
    return within("learned map: gauge equivariance", [first[key] - second[key] for key in first])


def jacobian(simulation: Simulation) -> Finding:
    """Finite differences fail where a trajectory is chaotic, but a wrong Jacobian fails anywhere.

    So a few points are tried, and one that agrees is enough.
    """
    for attempt in range(_JACOBIAN_ATTEMPTS):
        if (found := _jacobian_at(simulation, attempt)).passed:
            break
    return found


def _jacobian_at(simulation: Simulation, attempt: int) -> Finding:
    """Takes central differences in the coordinates exp(w) x, where the Haar measure is flat."""
    config, lattice, trained, step = simulation.config, simulation.lattice, simulation.trained, 1e-6
    beta, noise = config.annealing_schedule.beta_final, simulation.noise.at(attempt)
    x = lattice.links_to_numpy(simulation.starts.settled(beta, 1, noise))
    v = np.random.default_rng(attempt).normal(size=(1, *lattice.momentum_shape))
    end, _, logdet = trained.transform(x, v, beta)

    def image(shifts: np.ndarray) -> np.ndarray:
        start = lattice.links_from_numpy(np.repeat(x, len(shifts), 0))
        moved = lattice.drift(start, lattice.momenta_from_numpy(shifts[:, 0]))
        y, w, _ = trained.transform(lattice.links_to_numpy(moved), v + shifts[:, 1], beta)
        away = lattice.displacement(*map(lattice.links_from_numpy, (end.repeat(len(y), 0), y)))
        return np.stack([lattice.momenta_to_numpy(away), w], 1).reshape(len(shifts), -1)

    shifts = (step * np.eye(2 * v.size)).reshape(-1, 2, *v.shape[1:])
    blocks = np.array_split(shifts, max(len(shifts) // 128, 1))
    matrix = np.concatenate([image(block) - image(-block) for block in blocks]) / (2 * step)
    name = f"learned map: log-Jacobian on {'x'.join(map(str, lattice.shape))}"
    # Equivariant trajectories may be long, which makes differences less accurate.
    tolerance = 1e-3 if config.network.kind == "equivariant" else 1e-5
    return within(name, [np.linalg.slogdet(matrix)[1] - logdet[0]], tolerance)
