"""`l2hmc check`: tests in float64 that the parts of one configuration are exact."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from l2hmc.analysis.findings import Finding
from l2hmc.build import registry
from l2hmc.build.learned_flow import FlowWeights
from l2hmc.build.samplers import Samplers
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.validate import replace
from l2hmc.errors import ConfigError
from l2hmc.preflight import (
    learned_checks,
    quark_checks,
    reference_checks,
    theory_checks,
    transition_checks,
)
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics
from l2hmc.time_slices import SHORTEST_OPEN_TIME
from l2hmc.training.batch_loss import LeapfrogWeights

# Statistical tests need many chains, so they run on a lattice of at most this many sites.
# With quarks, or a group of over that relative size, its extents are halved.
_MOST_ENSEMBLE_SITES, _MOST_RELATIVE_SIZE = 256, 3
_MOST_JACOBIAN_ROWS = 1024


def run_checks(config: Config, build: Callable[[Config], Samplers]) -> Iterator[Finding]:
    """Tests the action, the observables, every sampler and the learned map, if there is one."""
    plain: dict[str, Any] = {"precision": "float64", "compile": False, "stages": []}
    plain |= {"split": 1, "backend": None, "ds_config_path": None, "gradient_accumulation_steps": 1}
    plain |= {"flow.time": 0.5} if config.flow.time == "scales" else {}
    plain |= {key: a for sampler in registry.ALL for key, a in sampler.check_keys.items()}
    samplers = build(replace(config, plain | {"seed": config.seed or 0}))
    simulation, config = samplers.simulation, samplers.simulation.config
    shape, names = config.dynamics.latvolume, config.measured() or ["eval"] * config.trains

    def on_at_most(extent: int) -> Samplers:
        time = min(shape[0], max(extent, SHORTEST_OPEN_TIME * config.is_open))
        changes = {"dynamics.latvolume": [time, *(min(n, extent) for n in shape[1:])]}
        is_tied = config.network.tied_to_volume or any(config.modules.values())
        changes |= {"load": None} if is_tied else {}  # type: ignore[dict-item]
        quenched = {"heatbath.thermalise": 0} if config.kappa else {}  # it may need more room
        return build(replace(config, changes | quenched | {"start": None}))

    if "eval" in names:
        yield from (first := list(samplers.built_in("eval").first_checks(thorough=True)))
        if not all(finding.passed for finding in first):
            return
    yield from theory_checks.check(simulation)
    yield from reference_checks.check(simulation.lattice, config.seed or 0)
    yield from quark_checks.check(simulation)
    is_costly = config.kappa or config.group.relative_size > _MOST_RELATIVE_SIZE
    # Sweeps of loops beyond the plaquette need the larger extents.
    sweeps = "tempering" in names or not config.kappa
    is_costly = is_costly and not (sweeps and (config.c1 or config.action_terms))
    extent = round(_MOST_ENSEMBLE_SITES ** (1 / len(shape))) // (2 if is_costly else 1)
    small = samplers
    # A user's module may serve its own lattice alone.
    with suppress(*[ConfigError] * any(config.modules.values())):
        small = on_at_most(extent) if math.prod(shape) > extent ** len(shape) else samplers
    if (
        isinstance(flow := small.simulation.weights, FlowWeights)
        and not small.simulation.config.load
    ):
        learned_checks.shake(flow)
    if (
        isinstance(dynamics := small.simulation.dynamics, QuarkDynamics)
        and dynamics.has_determinant
    ):
        yield quark_checks.determinant(dynamics, small.simulation.noise.at("determinant"))
    yield from transition_checks.check(small, names)
    for name in (name for name in names if name in samplers.classes):
        yield from samplers.built_in(name).checks(small.built_in(name))

    if isinstance(simulation.weights or small.simulation.weights, LeapfrogWeights):
        yield from learned_checks.check(simulation, with_balance=small is not samplers)
        if 2 * math.prod(simulation.lattice.momentum_shape) > _MOST_JACOBIAN_ROWS:
            simulation = on_at_most(2 if len(shape) == 4 else 8).simulation
            learned_checks.shake(simulation.trained)
        yield learned_checks.jacobian(simulation)
