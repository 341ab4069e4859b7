"""The order that NERSC, ILDG and MILC share: [t][z][y][x][mu = x, y, z, t][row][column]."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from l2hmc.storage.gauge.field import COLOURS, check_memory, last_row, unitarity_defect
from l2hmc.storage.scratch import large_array

_SAMPLE_LINKS, _UNITARY = 32, 1e-4


class Encoding(NamedTuple):
    """How a file holds one link. It may leave out the last row."""

    dtype: np.dtype
    colours: int
    rows: int

    @staticmethod
    def whole(dtype: np.dtype, colours: int) -> "Encoding":
        return Encoding(dtype, colours, colours)

    @property
    def site_bytes(self) -> int:
        return 4 * self.rows * self.colours * self.dtype.itemsize

    def of_any_group(self) -> list["Encoding"]:
        """Itself, and then the same form for each other N."""
        lacking = self.colours - self.rows
        return [self, *(Encoding(self.dtype, n, n - lacking) for n in COLOURS if n != self.colours)]


def empty_links(latvolume: tuple[int, ...], encoding: Encoding) -> np.ndarray:
    dtype, colours, _ = encoding
    check_memory(math.prod(latvolume) * Encoding.whole(dtype, colours).site_bytes)
    return large_array((4, *latvolume, colours, colours), dtype.newbyteorder("="))


def likeliest(file: BinaryIO, stated: Sequence[Encoding], site_bytes: float | None) -> Encoding:
    """The one of the `stated` in which the links at the file's position come closest to unitary.

    Some codes state SU(3) for any N. So if the size of the file fits none, it may be another group.
    """
    position = file.tell()
    sample = file.read(_SAMPLE_LINKS * 16 * COLOURS[-1] ** 2)
    file.seek(position)

    def defect(encoding: Encoding) -> float:
        dtype, colours, rows = encoding
        count = min(4 * len(sample) // encoding.site_bytes, _SAMPLE_LINKS)
        links = np.frombuffer(sample, dtype, count * rows * colours).reshape(count, rows, colours)
        return float(np.median(np.minimum(unitarity_defect(links), 1.0))) if count else 1.0

    best = min(stated, key=defect)
    if best.site_bytes == site_bytes or defect(best) < _UNITARY:
        return best
    others = [other for encoding in stated for other in encoding.of_any_group()]
    fitting = [a for a in others if site_bytes in (None, a.site_bytes) and defect(a) < _UNITARY]
    return fitting[0] if fitting else best


def read_slices(
    file: BinaryIO,
    latvolume: tuple[int, ...],
    encoding: Encoding,
    checksum: Callable[[bytes], None],
) -> np.ndarray:
    links, (dtype, colours, rows) = empty_links(latvolume, encoding), encoding
    for t in range(latvolume[0]):
        raw = file.read(math.prod(latvolume[1:]) * encoding.site_bytes)
        checksum(raw)
        stored = np.frombuffer(raw, dtype).reshape(*latvolume[:0:-1], 4, rows, colours)
        for mu in range(4):
            given = stored[:, :, :, mu - 1].transpose(2, 1, 0, 3, 4)
            links[mu, t, ..., :rows, :] = given
            if rows < colours:
                with np.errstate(all="ignore"):  # damaged links are refused later
                    links[mu, t, ..., -1, :] = last_row(given.astype(np.complex128))
    return links


def misnamed(stated: Encoding, found: Encoding) -> list[str]:
    """A notice, if the header names another group than the links have."""
    notice = (
        f"its header says SU({stated.colours}), but it holds SU({found.colours}), and is read so"
    )
    return [notice] * (stated.colours != found.colours)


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
