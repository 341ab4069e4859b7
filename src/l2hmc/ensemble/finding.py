"""The files that some paths hold."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from l2hmc.errors import StorageError
from l2hmc.report.folders import natural_order
from l2hmc.storage.files import explained
from l2hmc.storage.folder import RunFolder

MAX_FILES = 10**6
_GAUGE_SUFFIXES = (".nersc", ".ildg", ".scidac", ".lime", ".milc", ".openqcd", ".hirep", ".h5")
_MOST_NAMED = 10
# What a run or an analysis writes into its folder, besides gauge files.
_OWN_NAMES = {
    *("config.yaml", "run.log", "checkpoint.h5", "summary.json", "progress.json", "report.html"),
    *("provenance.json", "analysis.json", "history.h5", "measured.jsonl", "multirun.yaml"),
    *("plots", "tables", "trackers", "profile"),
}


def listed(names: Iterable[Any]) -> str:
    texts = list(map(str, names))
    more = f" and {len(texts) - _MOST_NAMED} more" * (len(texts) > _MOST_NAMED)
    return ", ".join(texts[:_MOST_NAMED]) + more


def find_files(paths: Sequence[Path]) -> tuple[dict[Path, bool], list[str]]:
    """Each file with whether it was named itself, and a notice on what was passed over."""
    found: dict[Path, tuple[Path, bool]] = {}
    passed_over: list[Path] = []
    for path in paths:
        with explained("read", path):
            path.stat()
            for file in _files_in(path, passed_over) if path.is_dir() else [path]:
                found.setdefault(file.resolve(), (file, file == path))
                if len(found) > MAX_FILES:
                    raise StorageError(f"there are more than {MAX_FILES} files")
    files = dict(sorted(found.values(), key=lambda pair: natural_order(str(pair[0]))))
    notice = f"passed over, as hidden or set aside by a run: {listed(passed_over)}"
    return files, [notice] * bool(passed_over)


def _files_in(top: Path, passed_over: list[Path]) -> Iterator[Path]:
    """It follows links to folders, and enters each folder once."""

    def refuse(error: OSError) -> None:
        raise error

    entered = {top.resolve()}
    for name, folders, files in os.walk(top, onerror=refuse, followlinks=True):
        folder = Path(name)
        marks = ("history.h5", "measured.jsonl", "analysis.json", "multirun.yaml")
        is_ours = RunFolder(folder).progress.exists() or any(mark in files for mark in marks)
        kept, subfolders = [], set(folders)
        for entry in sorted([*folders, *files], key=lambda entry: (folder / entry).is_symlink()):
            path, is_folder = folder / entry, entry in subfolders
            if entry[0] == "." or (is_ours and "-earlier" in entry):
                inside = path.rglob("*") if is_folder else [path]
                gauge = (
                    p for p in inside if p.suffix in _GAUGE_SUFFIXES and "history" not in p.name
                )
                passed_over += [path] * any(gauge)
            elif is_ours and entry in _OWN_NAMES:
                continue
            elif not is_folder:
                yield path
            elif path.resolve() not in entered:
                entered.add(path.resolve())
                kept.append(entry)
        folders[:] = kept


def pattern_of(path: Path) -> tuple[str, list[int]]:
    """A file's path with # for each number in its name, and those numbers."""
    name = path.stem if path.suffix.lower() in _GAUGE_SUFFIXES else path.name
    return str(path.parent / re.sub(r"\d+", "#", name)), list(map(int, re.findall(r"\d+", name)))


def looks_like_gauge_file(path: Path, good_patterns: set[str]) -> bool:
    """Whether its name says so, as that of a damaged one still does, and that of a log does not."""
    return path.suffix.lower() in _GAUGE_SUFFIXES or pattern_of(path)[0] in good_patterns
