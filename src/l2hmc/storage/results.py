"""The plots and tables of a folder. A list of their digests tells them from its owner's files."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import move, rmtree

from l2hmc.storage import migrate
from l2hmc.storage.files import explained, move_aside, write_text

_log = logging.getLogger(__name__)

FORMAT = 1
_NAMES = (
    r"(charge_traces|charge_history|charge_histogram|autocorrelations|thermalisation|energy_change"
    r"|flow_curves|polyakov_loop|effective_potential|static_potential|bias|swaps|replica_paths"
    r"|training_curves|along_trajectory|summary|wilson_loops|creutz_ratios|potential)"
    r"\.(png|pdf|csv|tex)"
)


def _files(folder: Path) -> list[Path]:
    found = (file for kind in ("plots", "tables") for file in (folder / kind).glob("[!.]*"))
    return sorted(file for file in found if file.is_file())


def named_like_results(folder: Path) -> list[Path]:
    """The files here with the name of one of a run's plots or tables."""
    return [file for file in _files(folder) if re.fullmatch(_NAMES, file.name)]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _written(folder: Path, listing: Path) -> dict[Path, str]:
    """The files that l2hmc wrote and that nobody has changed since, with their digests."""
    if not listing.exists():
        unlisted = named_like_results(folder) * migrate.wrote_unlisted_results(folder)
        return {file: _digest(file) for file in unlisted}
    listed: set[str] = set()
    with suppress(ValueError, KeyError, TypeError):  # then no file counts as ours
        listed = set(json.loads(listing.read_bytes())["files"])
    digests = {file: _digest(file) for file in _files(folder)}
    return {file: a for file, a in digests.items() if _entry(file, a) in listed}


def _entry(file: Path, digest: str) -> str:
    return f"{digest} {file.parent.name}/{file.name}"


@contextmanager
def renewed_results(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, whose plots/ and tables/ then take the place of the earlier ones."""
    scratch, listing = folder / ".results", folder / ".results.json"

    def write_list(*digests: dict[Path, str]) -> None:
        files = [_entry(*pair) for group in digests for pair in group.items()]
        write_text(listing, json.dumps({"format": FORMAT, "files": files}) + "\n")

    rmtree(scratch, ignore_errors=True)
    try:
        yield scratch
        with explained("write the results in", folder):
            old, new = _written(folder, listing), {a: _digest(a) for a in _files(scratch)}
            write_list(old, new)  # a kill may leave some of each
            for file in new:
                target = folder / file.relative_to(scratch)
                if target.exists() and not old.pop(target, None):
                    kept = move_aside(target)
                    _log.warning("l2hmc did not write %s, which is now %s", target, kept.name)
                target.parent.mkdir(exist_ok=True)
                move(file, target)
            for file in old:
                file.unlink()
            write_list(new)
    finally:
        rmtree(scratch, ignore_errors=True)
