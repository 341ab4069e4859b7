"""The kernels' random numbers: Philox4x32-10 of Salmon, Moraes, Dror and Shaw (SC11).

A number depends on a key and on a counter of four words: the row's number plus the lane's offset,
the chain, the block of four draws within the row, and the call.
"""

import numpy as np

ROUNDS = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)

# The components of a kernel's key field. The first two are Philox's key.
CALL, CHAIN, OFFSET, KEY_WIDTH = range(2, 6)


def random_bits(dtype: str | np.dtype) -> int:
    """A uniform number is the middle of one of 2^bits equal parts of (0, 1)."""
    return min(np.finfo(dtype).nmant, 32)


def key_field(keys: np.ndarray, chains: np.ndarray, offsets: np.ndarray, dtype: str) -> np.ndarray:
    """The field [batch, 1, KEY_WIDTH, lane] of call 0, for a kernel of this type.

    `keys` has 64 bits. The three arrays are broadcast to [batch, lane].
    """
    keys = np.asarray(keys, np.uint64)
    (batch, lanes) = np.broadcast(keys, chains, offsets).shape
    words = (keys & 0xFFFFFFFF, keys >> 32, 0, chains, offsets)
    field = np.empty((batch, 1, KEY_WIDTH, lanes), f"u{np.dtype(dtype).itemsize}")
    for component, word in enumerate(words):
        field[:, 0, component] = word
    return field
