"""MILC: a 96-byte header, then single-precision links in the writer's byte order."""

import struct
from typing import BinaryIO

import numpy as np

from l2hmc.storage.gauge import layout
from l2hmc.storage.gauge.field import GaugeField, Refusal, check_size

_ORDERS = {struct.pack(f"{order}i", 20103): order for order in "<>"}
_HEADER_BYTES = 96


def recognises(start: bytes) -> bool:
    return start[:4] in _ORDERS


def read(file: BinaryIO, size: int, _latvolume: tuple[int, ...] | None) -> GaugeField:
    if size < _HEADER_BYTES:
        raise Refusal(f"it is truncated: expected {_HEADER_BYTES} bytes of header, found {size}")
    header = file.read(_HEADER_BYTES)
    order = _ORDERS[header[:4]]
    x, y, z, t, site_list, *stated = struct.unpack(f"{order}4x4i64xi2I", header)
    if site_list:
        raise Refusal("it is a MILC checkpoint with a site list: save it in natural order")
    encoding, checksum = layout.Encoding.whole(np.dtype(f"{order}c8"), 3), layout.RotatedXor()
    check_size((t, x, y, z), encoding.site_bytes, size - _HEADER_BYTES)
    links = layout.read_slices(
        file, (t, x, y, z), encoding, lambda raw: checksum.add(np.frombuffer(raw, f"{order}u4"))
    )
    if stated != checksum.sums:
        raise Refusal(layout.mismatch(stated, checksum.sums))
    return GaugeField(links, "milc")
