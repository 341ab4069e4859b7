"""openQCD's export format: the eight links that touch each odd site."""

import struct
from typing import BinaryIO

import numpy as np

from l2hmc.storage.gauge import layout
from l2hmc.storage.gauge.field import MAX_EXTENT, GaugeField, check_size

_HEADER = struct.Struct("<4id")
_ENCODING = layout.Encoding.whole(np.dtype("<c16"), 3)


def recognises(start: bytes) -> bool:
    """The format has no magic number; it starts with four even extents."""
    if len(start) < _HEADER.size:
        return False
    return all(0 < n <= MAX_EXTENT and n % 2 == 0 for n in _HEADER.unpack_from(start)[:4])


def read(file: BinaryIO, size: int, _latvolume: tuple[int, ...] | None) -> GaugeField:
    *extents, trace = _HEADER.unpack(file.read(_HEADER.size))
    check_size(tuple(extents), _ENCODING.site_bytes, size - _HEADER.size)
    links = layout.empty_links(tuple(extents), _ENCODING)
    parity = np.indices(extents[1:]).sum(0)
    for t in range(extents[0]):
        space = np.nonzero((parity + t) % 2)
        raw = file.read(parity.size * _ENCODING.site_bytes)
        stored = np.frombuffer(raw, _ENCODING.dtype).reshape(-1, 4, 2, 3, 3)
        for mu in range(4):
            site = [np.full_like(space[0], t), *space]
            links[mu][tuple(site)] = stored[:, mu, 0]
            site[mu] = site[mu] - 1
            links[mu][tuple(site)] = stored[:, mu, 1]
    return GaugeField(links, "openqcd", _claims={"plaqs": (trace / 3, 1e-10)}, _checksummed=False)
