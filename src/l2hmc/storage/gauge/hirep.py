"""HiRep: a big-endian header, then the links as [t][x][y][z][mu = t, x, y, z]."""

import math
import struct
from typing import BinaryIO

import numpy as np

from l2hmc.storage.gauge import layout
from l2hmc.storage.gauge.field import MAX_EXTENT, GaugeField, check_colours, check_size

_HEADER = struct.Struct(">5id")
_TYPE = np.dtype(">c16")
_MOST_COLOURS = 64


def recognises(start: bytes) -> bool:
    """The format has no magic number; it starts with the colours and four extents."""
    if len(start) < _HEADER.size:
        return False
    colours, *extents, _ = _HEADER.unpack_from(start)
    return 2 <= colours <= _MOST_COLOURS and all(0 < n <= MAX_EXTENT for n in extents)


def read(file: BinaryIO, size: int, _latvolume: tuple[int, ...] | None) -> GaugeField:
    colours, *extents, plaquette = _HEADER.unpack(file.read(_HEADER.size))
    check_colours(colours)
    encoding = layout.Encoding.whole(_TYPE, colours)
    check_size(tuple(extents), encoding.site_bytes, size - _HEADER.size)
    links = layout.empty_links(tuple(extents), encoding)
    for t in range(extents[0]):
        raw = file.read(math.prod(extents[1:]) * encoding.site_bytes)
        stored = np.frombuffer(raw, _TYPE).reshape(*extents[1:], 4, colours, colours)
        links[:, t] = np.moveaxis(stored, 3, 0)
    return GaugeField(links, "hirep", _claims={"plaqs": (plaquette, 1e-6)}, _checksummed=False)
