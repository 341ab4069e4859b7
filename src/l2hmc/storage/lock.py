"""One writer a folder, on any file system.

Each writer leaves a claim, and then looks for those of others. A claim counts while its process
lives. Of a process on another machine, that shows in the claim's time, which it keeps renewing.
"""

import hashlib
import json
import logging
import os
import platform
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from l2hmc.errors import StorageError
from l2hmc.storage.files import explained

_log = logging.getLogger(__name__)

_BEAT_SECONDS, _SILENT_SECONDS = 1.0, 60.0
_ATTEMPTS = 3


def _machine() -> str:
    """Containers may share a name, but not their numbering of processes."""
    numbering = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return hashlib.sha256(f"{platform.node()} {numbering}".encode()).hexdigest()[:16]


def _start_of(pid: int) -> float | None:
    """The seconds from the boot to the start of this process, if it lives."""
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - psutil.boot_time()
    return None


def _status(claim: Path) -> os.stat_result:
    """Opening a file makes a network file system fetch its present time."""
    with claim.open("rb") as file:
        return os.fstat(file.fileno())


def _is_held(claim: Path, own: Path) -> bool:
    with suppress(FileNotFoundError):
        first = _status(claim)
        with suppress(ValueError, KeyError, TypeError):
            holder = json.loads(claim.read_bytes())
            if holder["machine"] == _machine():
                started, is_copy = _start_of(holder["pid"]), holder["inode"] != first.st_ino
                return not is_copy and started is not None and abs(started - holder["started"]) < 2
        # Both times are those of the file system's clock.
        wait = _SILENT_SECONDS - max(_status(own).st_mtime - first.st_mtime, 0)
        deadline = time.monotonic() + wait
        if wait > 0:
            _log.warning("another machine wrote to %s: waiting for up to %.0f s", own.parent, wait)
        while time.monotonic() < deadline:
            time.sleep(_BEAT_SECONDS / 4)
            if _status(claim).st_mtime != first.st_mtime:
                return True
    return False


@contextmanager
def _claim(folder: Path) -> Iterator[Path]:
    path, ended = folder / f".writer-{secrets.token_hex(8)}", threading.Event()

    def renew() -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(path)

    try:
        with explained("use the outdir", folder), path.open("x") as file:
            holder = {"machine": _machine(), "pid": os.getpid(), "started": _start_of(os.getpid())}
            json.dump(holder | {"inode": os.fstat(file.fileno()).st_ino}, file)
        threading.Thread(target=renew, daemon=True).start()
        yield path
    finally:
        ended.set()
        with suppress(OSError):
            path.unlink()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and removes it again if it stays empty."""
    with explained("use the outdir", folder):
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    try:
        for _ in range(_ATTEMPTS):  # two writers that come at once both step back
            with _claim(folder) as own:
                with explained("use the outdir", folder):
                    others = [path for path in folder.glob(".writer-*") if path != own]
                    free = not any(_is_held(claim, own) for claim in others)
                    for claim in others * free:
                        claim.unlink(missing_ok=True)
                if free:
                    yield
                    return
            time.sleep(secrets.randbelow(100) / 1000)
        raise StorageError(f"{folder} is in use by another process: wait, or choose another outdir")
    finally:
        with suppress(OSError):
            for path in made:
                path.rmdir()
