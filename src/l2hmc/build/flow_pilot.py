"""Turns `flow.time=scales` into a number, from a short chain on a lattice just large enough."""

import logging
from contextlib import suppress

from l2hmc.build.theory import build_action, build_dynamics
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.validate import replace
from l2hmc.countdown import counted_down
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.observables.flow_scales import (
    PILOT_FIELDS,
    common_flow_time,
    longest_flow,
    time_of_both_scales,
)
from l2hmc.ops.numpy import NumpyOps
from l2hmc.samplers import Noise, State, Transition
from l2hmc.samplers.heatbath.transitions import HeatBath

_log = logging.getLogger(__name__)

# The updates that thermalise, and those between two fields.
_WITHOUT_QUARKS, _WITH_QUARKS = (60, 10), (40, 2)
_SIDES = (12, 16, 24, 32, 48, 64)


def with_flow_time(config: Config, cores: int, ranks: Ranks) -> Config:
    if config.flow.time != "scales" or config.group.abelian:
        return config
    times = ranks.broadcast(scale_times(config, cores))
    time = common_flow_time(times, config.dynamics.latvolume, config.flow.step)
    _log.info("flow.time=%g, from the scales of %d fields", time, PILOT_FIELDS)
    return replace(config, {"flow.time": time})


def scale_times(config: Config, cores: int) -> list[float]:
    """`_times` on the smallest periodic lattice that has room for the scales."""
    whole, step = config.dynamics.latvolume, config.flow.step
    # A user's term may be written for the run's own lattice.
    cut = not config.has_own_action
    for side in (*_SIDES, max(whole)):
        shape = tuple(min(extent, side) for extent in whole) if cut else whole
        times = _times(config, shape, cores)
        if common_flow_time(times, whole, step) < longest_flow(shape) or min(shape) == min(whole):
            break
    return times


def _times(config: Config, shape: tuple[int, ...], cores: int) -> list[float]:
    """The flow time that each of a few fields needs."""
    lattice = Lattice(NumpyOps(), config.group, shape, "float32", threads=cores)
    action = build_action(config, lattice)
    start = "hot" if config.is_below_bulk_transition else "cold"
    noise, dynamics = (
        Noise(lattice, True, (str(config.seed),)).at("flow pilot"),
        build_dynamics(config, action),
    )
    update: Transition = dynamics.settling
    first, between = _WITH_QUARKS if config.kappa else _WITHOUT_QUARKS
    if not config.kappa:
        with suppress(ConfigError):
            update = HeatBath(Sweeps(action))
    state, times = State(dynamics.starts(start).links(config.beta, 1, noise), {}), []
    label = f"finding the flow time on {'x'.join(map(str, shape))}"
    for index in counted_down(label, first + between * PILOT_FIELDS):
        state, _ = update.step(state, config.beta, noise.at(index))
        if index >= first and (index + 1) % between == 0:
            times.append(time_of_both_scales(lattice, state.x, config.flow.step))
    return times
