"""Turns `flow.time=scales` into a number, from a short chain of the heat bath."""

import logging

from l2hmc.configs.schema import Config
from l2hmc.configs.validate import replace
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.observables.flow_scales import PILOT_FIELDS, common_flow_time, time_of_both_scales
from l2hmc.ops.numpy import NumpyOps
from l2hmc.runs.builder import su3_action
from l2hmc.samplers import Noise, State
from l2hmc.samplers.heatbath.transitions import USUAL_OVERRELAX, HeatBath, updates_for

_log = logging.getLogger(__name__)

_THERMALISING_UPDATES, _UPDATES_BETWEEN = 100, 10


def with_flow_time(config: Config, cores: int, ranks: Ranks) -> Config:
    if config.flow.time != "scales" or config.dynamics.group != "SU3":
        return config
    shape, step = config.dynamics.latvolume, config.flow.step
    lattice = SU3Lattice(NumpyOps(), shape, config.dtype, cores)
    try:
        updates = updates_for(su3_action(config, lattice))
    except ConfigError as error:
        raise ConfigError(f"flow.time=scales needs the heat bath, and {error}") from None
    noise = Noise(lattice, True, (config.seed or 0,)).at("flow pilot")
    state, times = State(noise.links("cold", config.beta, 1), {}), []
    for number in range(PILOT_FIELDS):
        sweeps = HeatBath(
            updates, USUAL_OVERRELAX, _UPDATES_BETWEEN if number else _THERMALISING_UPDATES
        )
        state, _ = sweeps.step(state, config.beta, noise.at(number))
        times.append(time_of_both_scales(lattice, state.x, step))
    time = ranks.broadcast(common_flow_time(times, shape, step))
    _log.info("flow.time=%g, from the scales of %d fields", time, PILOT_FIELDS)
    return replace(config, {"flow.time": time})
