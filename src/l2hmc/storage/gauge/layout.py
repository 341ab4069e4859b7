"""The order that NERSC, ILDG and MILC share: [t][z][y][x][mu = x, y, z, t][row][column]."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from l2hmc.storage.gauge.field import check_memory, unitarity_defect

_SAMPLE_LINKS = 32


def site_bytes(dtype: np.dtype, rows: int = 3) -> int:
    return 4 * rows * 3 * dtype.itemsize


def empty_links(latvolume: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    check_memory(math.prod(latvolume) * site_bytes(dtype))
    return np.empty((4, *latvolume, 3, 3), dtype.newbyteorder("="))


def likeliest(file: BinaryIO, candidates: Iterable[np.dtype], rows: int = 3) -> np.dtype:
    """The number type in which the links at the file's position come closest to unitary."""
    position = file.tell()
    sample = file.read(_SAMPLE_LINKS * rows * 3 * 16)
    file.seek(position)

    def defect(dtype: np.dtype) -> float:
        count = len(sample) // (rows * 3 * dtype.itemsize)
        links = np.frombuffer(sample, dtype, count * rows * 3).reshape(count, rows, 3)
        return float(np.median(np.minimum(unitarity_defect(links), 1.0))) if count else 1.0

    return min(candidates, key=defect)


def read_slices(
    file: BinaryIO,
    latvolume: tuple[int, ...],
    dtype: np.dtype,
    checksum: Callable[[bytes], None],
    rows: int = 3,
) -> np.ndarray:
    links = empty_links(latvolume, dtype)
    for t in range(latvolume[0]):
        raw = file.read(math.prod(latvolume[1:]) * site_bytes(dtype, rows))
        checksum(raw)
        stored = np.frombuffer(raw, dtype).reshape(*latvolume[:0:-1], 4, rows, 3)
        for mu in range(4):
            given = stored[:, :, :, mu - 1].transpose(2, 1, 0, 3, 4)
            links[mu, t, ..., :rows, :] = given
            if rows == 2:
                with np.errstate(all="ignore"):  # damaged links are refused later
                    first, second = np.moveaxis(given.astype(np.complex128), -2, 0)
                    links[mu, t, ..., 2, :] = np.cross(first, second).conj()
    return links


def big_endian_slices(links: np.ndarray) -> Iterator[bytes]:
    for t in range(links.shape[1]):
        stored = links[[1, 2, 3, 0], t].transpose(3, 2, 1, 0, 4, 5)
        yield stored.astype(links.dtype.newbyteorder(">")).tobytes()


class RotatedXor:
    """The XOR of 32-bit words, each rotated left by its rank modulo 29, and modulo 31."""

    def __init__(self) -> None:
        self.sums, self._rank = [0, 0], 0

    def add(self, words: np.ndarray | Sequence[int]) -> None:
        given = np.asarray(words, np.uint32)
        for index, modulus in enumerate((29, 31)):
            for first in range(modulus):
                word = int(np.bitwise_xor.reduce(given[first::modulus]))
                shift = (self._rank + first) % modulus
                self.sums[index] ^= (word << shift | word >> (32 - shift)) & 0xFFFFFFFF
        self._rank += len(given)


def mismatch(stated: Sequence[int], found: Sequence[int]) -> str:
    header, data = (" ".join(f"{word:08x}" for word in words) for words in (stated, found))
    return f"its checksum is {header}, but its data give {data}: it is damaged"
