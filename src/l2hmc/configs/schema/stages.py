"""A run as a list of named stages, each with its own overrides."""

import re

from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.fields import PER_STAGE, keys_with
from l2hmc.configs.schema.key_group import Origin
from l2hmc.configs.schema.keys import among, flatten, show
from l2hmc.configs.schema.validate import replace
from l2hmc.errors import ConfigError

_OVERRIDABLE = keys_with(PER_STAGE, Config)


def stage_configs(config: Config) -> dict[str, Config]:
    """By the name of each stage's folder. Nothing here has an `outdir` or a `load` of its own.

    The keys that a stage sets count as its typed ones.
    """
    if not config.save:
        raise ConfigError("stages pass their weights on in checkpoints: set save=true")
    configs: dict[str, Config] = {}
    # If the start is the usual one, each stage has that of its own beta.
    start = {"start": None} if replace(config, {"start": None}).start == config.start else {}
    for number, block in enumerate(config.stages, 1):
        changes = flatten(block)
        name = str(changes.pop("name", f"stage{number}"))
        if "beta" in changes:
            ends = ("annealing_schedule.beta_init", "annealing_schedule.beta_final")
            fixed_beta = dict.fromkeys(ends, changes.pop("beta")) | {
                "annealing_schedule.betas": None
            }
            changes = fixed_beta | changes
        try:
            if fixed := [key for key in changes if not among(key, _OVERRIDABLE)]:
                raise ConfigError(
                    f"a stage sets only beta, {', '.join(_OVERRIDABLE)}; not {fixed[0]}"
                )
            stage = replace(config, start | changes | {"stages": [], "name": name})
            stage._origin = Origin(frozenset(changes))
            first = next(iter(configs.values()), stage)
            if (
                stage.network.tied_to_volume
                and stage.dynamics.latvolume != first.dynamics.latvolume
            ):
                raise ConfigError("only network=equivariant can change its volume")
        except ConfigError as error:
            raise ConfigError(f"in stage {number}, {show(block)}:\n{error}") from None
        configs[f"{number:02d}-{re.sub(r'[^0-9A-Za-z._-]+', '_', name)[:60]}"] = stage
    return configs
