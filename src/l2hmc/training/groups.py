"""Each parameter's share of the learning rate, and its weight decay."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from l2hmc.configs.schema.training import Optimizer
from l2hmc.errors import ConfigError
from l2hmc.network.learner import Treatment

# Decay would pull a step size, which is stored as its logarithm, toward 1.
_NEVER_DECAYED = ("*bias", "log_?eps")


def treatments(config: Optimizer, names: Iterable[str], global_batch: int) -> dict[str, Treatment]:
    """The first group that matches a name is that parameter's."""
    batch_scale = global_batch / config.reference_batch if config.reference_batch else 1.0
    found, used = {}, set()
    for name in names:
        group = next((g for g in config.groups if fnmatchcase(name, g.match)), None)
        used.add(group)
        decay = (
            config.weight_decay if not group or group.weight_decay is None else group.weight_decay
        )
        if any(fnmatchcase(name, pattern) for pattern in _NEVER_DECAYED):
            decay = 0.0
        found[name] = Treatment(batch_scale * (group.lr_scale if group else 1.0), decay)
    if idle := [group.match for group in config.groups if group not in used]:
        raise ConfigError(
            f"optimizer.groups: match={idle[0]} gets no parameter; they are {', '.join(found)}"
        )
    return found
