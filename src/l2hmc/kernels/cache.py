"""Machine code on disk, so that each kernel is compiled once."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_DIGEST_BYTES = 32


def cached_code(description: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns. The `description` holds all that it depends on."""
    folder = Path(os.environ.get("L2HMC_CACHE") or user_cache_path("l2hmc"))
    path = folder / f"{hashlib.sha256(description.encode()).hexdigest()[:32]}.o"
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(code := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return code
    code = build()
    with suppress(OSError):  # the next run then compiles it again
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        Path(file.name).replace(path)
    return code
