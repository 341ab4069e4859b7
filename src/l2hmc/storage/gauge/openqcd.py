"""openQCD's export format: the eight links that touch each odd site."""

import math
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from l2hmc.storage.gauge import layout
from l2hmc.storage.gauge.field import (
    MAX_EXTENT,
    GaugeField,
    Refusal,
    check_size,
    last_row,
    plaquettes,
)
from l2hmc.storage.scratch import large_copy

_HEADER = struct.Struct("<4id")
_ENCODING = layout.Encoding.whole(np.dtype("<c16"), 3)


def recognises(start: bytes) -> bool:
    """The format has no magic number; it starts with four even extents."""
    if len(start) < _HEADER.size:
        return False
    return all(0 < n <= MAX_EXTENT and n % 2 == 0 for n in _HEADER.unpack_from(start)[:4])


def _places(extents: Sequence[int], t: int) -> list[tuple]:
    """The indices of the links of one slice's odd sites: for each direction, ahead and behind."""
    space = np.nonzero((np.indices(extents[1:]).sum(0) + t) % 2)
    site = [np.full_like(space[0], t), *space]
    return [
        (mu, *(a - behind * (axis == mu) for axis, a in enumerate(site)))
        for mu, behind in np.ndindex(4, 2)
    ]


def read(file: BinaryIO, size: int, _latvolume: tuple[int, ...] | None) -> GaugeField:
    *extents, trace = _HEADER.unpack(file.read(_HEADER.size))
    check_size(tuple(extents), _ENCODING.site_bytes, size - _HEADER.size)
    links = layout.empty_links(tuple(extents), _ENCODING)
    for t in range(extents[0]):
        raw = file.read(math.prod(extents[1:]) * _ENCODING.site_bytes)
        stored = np.frombuffer(raw, _ENCODING.dtype).reshape(-1, 8, 3, 3)
        for number, place in enumerate(_places(extents, t)):
            links[place] = stored[:, number]
    return GaugeField(links, "openqcd", _claims={"plaqs": (trace / 3, 1e-10)}, _checksummed=False)


def check_writable(stored: GaugeField) -> None:
    if stored.group != "SU3" or any(extent % 2 for extent in stored.latvolume):
        raise Refusal(
            "openQCD's format holds SU3 with even extents, "
            f"and not {stored.group} on {list(stored.latvolume)}"
        )


def write(file: BinaryIO, stored: GaugeField) -> None:
    """openQCD needs links that are unitary in double precision, so others are made so."""
    if (links := stored.links).itemsize < _ENCODING.dtype.itemsize:
        links = large_copy(links, _ENCODING.dtype)
        for mu, t in np.ndindex(links.shape[:2]):
            if links[mu, t].any():
                first, second = links[mu, t, ..., 0, :], links[mu, t, ..., 1, :]
                first /= np.linalg.norm(first, axis=-1, keepdims=True)
                second -= first * np.vecdot(first, second)[..., None]
                second /= np.linalg.norm(second, axis=-1, keepdims=True)
                links[mu, t, ..., 2, :] = last_row(links[mu, t, ..., :2, :])
    file.write(_HEADER.pack(*stored.latvolume, 3 * plaquettes(links, stored.boundary)[1]))
    for t in range(stored.latvolume[0]):
        file.write(np.stack([links[place] for place in _places(stored.latvolume, t)], 1).tobytes())
