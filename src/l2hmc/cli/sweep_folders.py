"""The folder of each job of a sweep. It is named by the swept values, so a sweep can be refined."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from l2hmc.configs.compose.request import Request
from l2hmc.configs.schema.base import digest, label
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.validate import flat_values, replace, validate
from l2hmc.errors import ConfigError, L2hmcError
from l2hmc.runs.resuming import as_resumed, lasting_values
from l2hmc.storage.folder import RunFolder

_LONGEST_NAME = 200  # bytes


def job_config(request: Request, swept: Mapping[str, str], sweep: Path, number: int) -> Config:
    """The config of one job, with its `outdir`. `swept` has the job's value of each swept key.

    A job goes on in the folder that already holds its settings, whatever the name of that is.
    """
    config = request.new_run()
    root = Path(config.outdir or sweep).expanduser()
    values = flat_values(config) | {"beta": config.beta}
    names = {key: values.get(key, text) for key, text in swept.items() if key != "outdir"}
    fixed = {*names, *_keys_of_presets(request, swept)} & values.keys() - {"beta", "seed"}
    drawn = "seed" in names and config.seed is None  # such jobs differ only in their number
    if drawn:
        names["seed"] = f"drawn{number}"

    for folder, stored in _runs_in(root):
        if drawn and f"seed=drawn{number}" not in folder.name.split("+"):
            continue
        with suppress(ConfigError):
            if not (differing := _differences(config, stored, fixed)):
                return replace(config, {"outdir": str(folder)})
            # What sets it apart from the earlier jobs is part of its name too.
            differing |= {"beta"} if config.beta != stored.beta else set()
            names = {key: values[key] for key in differing & config._origin.typed} | names
    return replace(config, {"outdir": str(root / (_name(names) or str(number)))})


def _keys_of_presets(request: Request, swept: Mapping[str, str]) -> set[str]:
    """The keys that the swept presets decide."""
    chosen = [source for source in request.sources if source.preset.partition("=")[0] in swept]
    return {k for source in chosen for k, a in source.values.items() if request.values.get(k) == a}


def _runs_in(root: Path) -> Iterator[tuple[Path, Config]]:
    for folder in sorted(root.iterdir()) if root.is_dir() else ():
        try:
            stored = validate(RunFolder(folder).read_config())
        except L2hmcError:
            continue
        yield folder, stored


def _differences(config: Config, stored: Config, fixed: set[str]) -> set[str]:
    """Of the keys that a run must keep, and of the `fixed` ones."""

    def compared(of: Config) -> dict[str, Any]:
        return lasting_values(of) | {key: a for key, a in flat_values(of).items() if key in fixed}

    before, now = compared(stored), compared(as_resumed(config, stored))
    return {key for key in now if now[key] != before[key]}


def _name(values: Mapping[str, Any]) -> str:
    def text(key: str) -> str:
        return (
            "x".join(map(str, values[key])) if key == "dynamics.latvolume" else label(values[key])
        )

    name = "+".join(f"{key.replace('/', '.')}={text(key)}" for key in sorted(values))
    if len(name.encode()) <= _LONGEST_NAME:
        return name
    return f"{name.encode()[:_LONGEST_NAME].decode(errors='ignore')}-{digest(name)}"
