"""Which columns the histories record, under the keys `keep` and `skip`."""

import re
from collections.abc import Iterator

from l2hmc.build import registry
from l2hmc.configs.schema.config import Config
from l2hmc.samplers.built_in import STEP_COLUMNS
from l2hmc.storage.columns import Columns
from l2hmc.training.loop import OPTIMIZER_COLUMNS

# The summary and the figures need these, so a history file always has them.
_DECLARED = [name for sampler in registry.ALL for name in sampler.needed_columns]
_OF_SLICES = ("E_slice", "Q_slice", "flow_Q_slice")
_OF_A_SAMPLER = ("plaqs", "intQ", "E", "flow_E", "flow_Q", "Q", *_OF_SLICES, *_DECLARED)
_OF_TRAINING = ("step", "beta", "loss", "acc", "dQint", *_DECLARED)
_BUILT_IN = {
    *STEP_COLUMNS,
    *OPTIMIZER_COLUMNS,
    *(n for sampler in registry.ALL for n in sampler.columns),
}


def is_chosen(config: Config, column: str) -> bool:
    return column not in config.skip and (column in config.keep or not config.keep)


def recorded_columns(config: Config, stage: str, columns: Columns) -> Columns:
    needed = _OF_TRAINING if stage == "train" else _OF_A_SAMPLER
    return {name: c for name, c in columns.items() if name in needed or is_chosen(config, name)}


def unknown_columns(config: Config, measured: Columns) -> Iterator[str]:
    """Warns of a name in `keep` or `skip` that no history has. A user's sampler may have any."""
    if any(isinstance(entry, dict) for entry in config.samplers or ()):
        return
    for key in config._origin.typed & {"keep", "skip"}:
        for name in config[key]:
            if name not in {*measured, *_BUILT_IN} and not re.match("loss|force_|shift_dQ$", name):
                yield f"{key} names {name}, but no history has such a column"
