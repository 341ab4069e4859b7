"""What the parts of an HMC draw usually take, on one core of a Zen 4.

The tuner uses these in place of the clock. Its choice depends only on their ratios.
"""

import math

from l2hmc.configs.schema import Config
from l2hmc.samplers.hmc.tuning import Costs

# For a force, the rest of a draw and a hop: the seconds of the calls, and those for each link.
_U1 = {
    "fused": Costs(0.0, 5e-4, 4e-6),
    "compiled": Costs(3e-5, 1e-3, 4e-6),
    "eager": Costs(1e-4, 1e-3, 4e-6),
}
_U1_A_LINK = {
    "fused": Costs(0.27e-9, 12e-9),
    "compiled": Costs(1e-9, 12e-9),
    "eager": Costs(3e-9, 20e-9),
}
_HOP_A_CHAIN = 4e-8
_SU3_FORCE_A_LINK = {"float32": 30e-9, "float64": 56e-9}
_SU3_PORTABLE_FACTOR = 30
# In units of the Wilson action's force.
_SU3_DRAW, _SU3_FLOW_STEP, _SU3_FURTHER_TERM = 8, 7, 3


def usual_costs(config: Config, on_kernels: bool) -> Costs:
    shape = config.dynamics.latvolume
    links = len(shape) * math.prod(shape) * config.rank_eval_chains
    if config.dynamics.group == "U1":
        path = "fused" if on_kernels else "compiled" if config.compile else "eager"
        costs = Costs(*(a + b * links for a, b in zip(_U1[path], _U1_A_LINK[path], strict=True)))
        if config.action_terms:  # each hop then evaluates the action twice
            return costs._replace(hop=costs.draw / 3)
        return costs._replace(hop=costs.hop + _HOP_A_CHAIN * config.rank_eval_chains)
    wilson = (2e-5 + _SU3_FORCE_A_LINK[config.dtype] * links) * (
        1 if config.kernels else _SU3_PORTABLE_FACTOR
    )
    flow_steps = math.ceil(float(config.flow.time) / config.flow.step) / config.flow.every
    terms = bool(config.c1) + len(config.action_terms)
    force, draw = 1 + _SU3_FURTHER_TERM * terms, _SU3_DRAW + _SU3_FLOW_STEP * flow_steps
    return Costs(wilson * force, 1e-3 + wilson * draw)
