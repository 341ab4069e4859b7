"""How this process holds on to its memory."""

import ctypes
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def keep_freed_memory() -> None:
    """Makes glibc keep up to 128 MB of freed memory, for the rest of this process.

    Otherwise it returns each freed field to the system, and getting it back takes a fifth of a run.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**27)
