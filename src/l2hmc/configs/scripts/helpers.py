"""Folders, helpers and the entry in Hydra's ConfigStore, which scripts expect to find."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from l2hmc.configs.schema.defaults import defaults, shipped
from l2hmc.configs.schema.keys import unflatten
from l2hmc.storage.files import explained

CONF_DIR = shipped("conf")
CHECKPOINTS_DIR = shipped("checkpoints")
OUTPUTS_DIR = Path("outputs")  # under the working directory

ConfigStore.instance().store(
    "experiment_config", {"_target_": "l2hmc.configs.ExperimentConfig"} | unflatten(defaults())
)


def flatten_dict(d: Mapping[Any, Any], sep: str = "/", pre: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` becomes `{"a/b": 1}`. Each key starts with `pre`, if that is given."""
    flat: dict[str, Any] = {}
    for name, value in d.items():
        key = f"{pre}{sep}{name}" if pre else str(name)
        flat |= flatten_dict(value, sep, key) if isinstance(value, Mapping) else {key: value}
    return flat


def get_jobdir(cfg: Any, job_type: str) -> Path:
    """Makes and returns the folder of a stage, in the config's `outdir` or else `OUTPUTS_DIR`."""
    folder = Path(cfg.get("outdir") or OUTPUTS_DIR).expanduser() / job_type
    with explained("make", folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder
