"""Finds the runs that a folder holds."""

import os
import re
from contextlib import suppress
from pathlib import Path

from l2hmc.errors import StorageError
from l2hmc.report.run import Run
from l2hmc.storage.files import explained
from l2hmc.storage.folder import RunFolder

PathLike = str | os.PathLike[str]

_MAX_DEPTH = 2  # a sweep of runs with stages
_MAX_RUNS = 500


def read_run(path: PathLike) -> Run:
    """One run, as far as its last checkpoint."""
    folder = RunFolder(Path(path).expanduser())
    if not folder.progress.is_file():
        raise StorageError(f"{folder.path} is no run folder: it has no {folder.progress.name}")
    try:
        record = folder.read_progress()
        run = Run(folder.path, record, _full_name(folder, record["name"]))
        run.summary  # noqa: B018  # a record that cannot be analysed should fail here
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise StorageError(f"{folder.progress} does not fit its run ({error!r})") from None
    return run


def _full_name(folder: RunFolder, name: str | None) -> str | None:
    """A stage has the name of its whole run before its own."""
    with suppress(StorageError):
        whole = RunFolder(folder.path.absolute().parent).read_config()
        if whole.get("stages") and whole.get("name"):
            return f"{whole['name']}, {name}"
    return name


def read_runs(*paths: PathLike) -> list[Run]:
    """Each path is a run, a sweep or a run with stages."""
    found: dict[Path, Path] = {}
    for path in (Path(path).expanduser() for path in paths):
        if not (inside := _run_folders(path, _MAX_DEPTH)):
            raise StorageError(f"{path} holds no run: give the outdir of a run or of a sweep")
        found |= {folder.resolve(): folder for folder in inside}
    if len(found) > _MAX_RUNS:
        raise StorageError(f"these folders hold {len(found)} runs, and the limit is {_MAX_RUNS}")
    return [read_run(folder) for folder in found.values()]


def natural_order(name: str) -> str:
    """A key by which numbers in names sort by their value, with the digits after a point."""
    return re.sub(r"(\d+)(\.\d+)?", lambda number: number[1].zfill(20) + (number[2] or ""), name)


def _run_folders(path: Path, depth: int) -> list[Path]:
    with explained("read", path):
        if RunFolder(path).progress.is_file():
            return [path]
        children = [child for child in path.iterdir() if child.is_dir()] if depth else []
    children.sort(key=lambda child: natural_order(child.name))
    return [folder for child in children for folder in _run_folders(child, depth - 1)]
