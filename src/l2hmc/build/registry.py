"""The built-in samplers. A new one is an entry here."""

from l2hmc.build.leapfrog import LeapfrogSampler
from l2hmc.build.learned_flow import FlowSampler, QuarkFlowSampler
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.keys import show
from l2hmc.errors import ConfigError
from l2hmc.samplers.bias.sampler import BiasSampler, QuarkBiasSampler
from l2hmc.samplers.built_in import BuiltIn, Learned
from l2hmc.samplers.determinant.sampler import DeterminantSampler
from l2hmc.samplers.heatbath.sampler import HeatBathSampler
from l2hmc.samplers.hmc.quark_sampler import QuarkHmcSampler, QuarkWindingSampler
from l2hmc.samplers.hmc.sampler import HmcSampler, WindingSampler
from l2hmc.samplers.tempering.sampler import QuarkTemperingSampler, TemperingSampler

# The sampler `eval`, by `network.kind`.
LEARNED: dict[str, type[Learned]] = {
    "equivariant": LeapfrogSampler,
    "dense": LeapfrogSampler,
    "custom": LeapfrogSampler,
    "bias": BiasSampler,
    "flow": FlowSampler,
}
# The others, by their names in `samplers`.
UNTRAINED: dict[str, type[BuiltIn]] = {
    "hmc": HmcSampler,
    "winding": WindingSampler,
    "heatbath": HeatBathSampler,
    "tempering": TemperingSampler,
}
# Those that are exact with dynamical quarks.
LEARNED_WITH_QUARKS: dict[str, type[Learned]] = {
    "bias": QuarkBiasSampler,
    "determinant": DeterminantSampler,
    "flow": QuarkFlowSampler,
}
WITH_QUARKS: dict[str, type[BuiltIn]] = {
    "hmc": QuarkHmcSampler,
    "winding": QuarkWindingSampler,
    "tempering": QuarkTemperingSampler,
}
# A history belongs to the first of these that recognises it.
ALL: list[type[BuiltIn]] = [
    *dict.fromkeys(LEARNED.values()),
    *UNTRAINED.values(),
    *LEARNED_WITH_QUARKS.values(),
    *WITH_QUARKS.values(),
]
TUNED_KEYS = list(dict.fromkeys(sampler.keys[name] for sampler in ALL for name in sampler.clocked))


def learned(config: Config) -> type[Learned]:
    with_quarks = LEARNED_WITH_QUARKS if config.quarks.flavours else {}
    return (LEARNED | with_quarks)[config.network.kind]


def built_in(config: Config) -> dict[str, type[BuiltIn]]:
    """Those that serve this run's theory, by name."""
    every = dict(WITH_QUARKS if config.quarks.flavours else UNTRAINED)
    if config.can_learn:
        every = {"eval": learned(config), **every}
    return {name: sampler for name, sampler in every.items() if sampler.serves(config.group)}


def check_names(config: Config) -> None:
    """Refuses a built-in sampler that the group lacks, and a user's that takes a built-in name."""
    taken = {"eval", *UNTRAINED, *(sampler.label.lower() for sampler in ALL)}
    for entry in config.samplers or ():
        if isinstance(entry, str) and entry not in built_in(config):
            raise ConfigError(
                f"samplers: {config.dynamics.group} has no sampler {show(entry)}. Use "
                f"{', '.join(built_in(config))}, or a block with a name and a _target_"
            )
        if isinstance(entry, dict) and entry["name"].lower() in taken:
            raise ConfigError(f"samplers: {entry['name']} is built in: give yours another name")
