"""`l2hmc check`: tests in float64 that the parts of one configuration are exact."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from l2hmc.configs.dynamics import GROUPS
from l2hmc.configs.schema import Config
from l2hmc.configs.validate import replace
from l2hmc.runs.checks import bias, learned, theory, transitions
from l2hmc.runs.checks.findings import Finding
from l2hmc.runs.registry import Samplers, given_tempering

# Statistical tests need many chains, so they run on a lattice of at most this many sites.
_MOST_ENSEMBLE_SITES = 256
_MOST_JACOBIAN_ROWS = 1024


def run_checks(config: Config, build: Callable[[Config], Samplers]) -> Iterator[Finding]:
    """Tests the action, the observables, every sampler and the learned map, if there is one."""
    plain: dict[str, Any] = {"precision": "float64", "compile": False, "stages": []}
    plain |= {"backend": None, "ds_config_path": None, "gradient_accumulation_steps": 1}
    plain |= {"flow.time": 0.5} if config.flow.time == "scales" else {}
    # Hundreds of chains with a user's many replicas would take too long.
    plain |= {f"tempering.{key}": None for key in given_tempering(config)}
    samplers = build(replace(config, plain | {"seed": config.seed or 0}))
    if biased := samplers.simulation.config.network.kind == "bias":
        samplers = build(
            replace(samplers.simulation.config, {"bias.proposals": 2, "bias.cycles": 1})
        )
    simulation, config = samplers.simulation, samplers.simulation.config
    shape, names = config.dynamics.latvolume, config.measured() or ["eval"] * config.trains

    def on_at_most(extent: int) -> Samplers:
        changes = {"dynamics.latvolume": [min(n, extent) for n in shape]}
        changes |= {"load": None} if config.network.tied_to_volume else {}  # type: ignore[dict-item]
        return build(replace(config, changes | {"start": GROUPS[config.dynamics.group].starts[0]}))

    yield from theory.check(simulation)
    small = samplers
    if math.prod(shape) > _MOST_ENSEMBLE_SITES:
        small = on_at_most(round(_MOST_ENSEMBLE_SITES ** (1 / len(shape))))
    yield from transitions.check(small, names)

    if biased:
        yield from bias.check_moves(simulation)
        yield bias.check_swaps(small.simulation)
    elif simulation.weights or small.simulation.weights:
        yield from learned.check(simulation, with_balance=small is not samplers)
        if 2 * math.prod(simulation.lattice.momentum_shape) > _MOST_JACOBIAN_ROWS:
            simulation = on_at_most(2 if len(shape) == 4 else 8).simulation
            learned.shake(simulation.trained)
        yield learned.jacobian(simulation)
