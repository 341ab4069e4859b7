"""Writing files so that a kill or a full disk never leaves half of one."""

import fcntl
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from l2hmc.errors import StorageError


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {action} {path}: {error.strerror or error}") from error


def hidden_sibling(path: Path, suffix: str) -> Path:
    # Long names are cut, so that the sibling's name is as legal as the file's.
    return path.with_name(f".{path.name[-48:]}.{suffix}")


def move_aside(path: Path) -> Path:
    """Renames a file or folder to the first free `<stem>-earlier-N`, which it returns."""
    names = (path.with_stem(f"{path.stem}-earlier-{n}") for n in count(1))
    with explained("move", path):
        return path.rename(next(name for name in names if not name.exists()))


def can_lock(path: Path) -> bool:
    """HDF5 locks each file that it opens, which some clusters' file systems cannot do."""
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` once it is whole."""
    scratch = hidden_sibling(path, "part")
    try:
        with explained("write", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            scratch.unlink(missing_ok=True)
            yield scratch
            sync(scratch)
            scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def save_figure(figure: Any, stem: Path) -> None:
    from matplotlib import rc_context

    for suffix in ("png", "pdf"):
        # Journals refuse the bitmap-like fonts of type 3.
        with replacing(Path(f"{stem}.{suffix}")) as scratch, rc_context({"pdf.fonttype": 42}):
            figure.savefig(scratch, format=suffix, dpi=130)
        figure.set_layout_engine("none")  # solving the layout is half of the time


class _DeferringFile(io.FileIO):
    """Keeps the first write error to itself, to be raised once the file is closed."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        try:
            done = 0
            while self.failure is None and done < len(view):
                done += super().write(view[done:])
        except OSError as error:
            self.failure = error
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@contextmanager
def hdf5_target(path: Path) -> Iterator[io.FileIO]:
    """A file for HDF5 to write to, which hides failed writes from it: they can crash it."""
    with _DeferringFile(path, "r+" if path.exists() else "w+") as file:
        try:
            yield file
        finally:
            if file.failure:
                raise file.failure
