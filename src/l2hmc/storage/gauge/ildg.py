"""ILDG: LIME records, of which one holds the links and others describe them."""

import math
import re
import struct
import zlib
from typing import BinaryIO
from xml.sax.saxutils import escape, unescape

import numpy as np

from l2hmc.storage.gauge import layout
from l2hmc.storage.gauge.field import METADATA, GaugeField, Refusal, check_size, typed_metadata

_MAGIC = 0x456789AB
_HEADER = struct.Struct(">IHHQ128s")
_BEGIN, _END = 0x8000, 0x4000
_DATA = "ildg-binary-data"
_MAX_RECORDS = 10_000
_MAX_XML_BYTES = 2**20
_TYPES: dict[str, np.dtype] = {"32": np.dtype(">c8"), "64": np.dtype(">c16")}


def recognises(start: bytes) -> bool:
    return start.startswith(_MAGIC.to_bytes(4))


class _SiteChecksum(layout.RotatedXor):
    def __init__(self, dtype: np.dtype) -> None:
        super().__init__()
        self._size = layout.site_bytes(dtype)

    def add_sites(self, raw: bytes) -> None:
        self.add([zlib.crc32(raw[at : at + self._size]) for at in range(0, len(raw), self._size)])


def _records(file: BinaryIO, size: int) -> dict[str, tuple[int, int]]:
    """The offset and length of each type's payload."""
    records: dict[str, tuple[int, int]] = {}
    offset = 0
    for _ in range(_MAX_RECORDS):
        if offset >= size:
            return records
        file.seek(offset)
        offset += _HEADER.size
        if offset > size:
            raise Refusal(f"it is truncated: expected {offset} bytes or more, found {size}")
        magic, _, _, length, label = _HEADER.unpack(file.read(_HEADER.size))
        name = label.partition(b"\0")[0].decode("latin-1").strip()
        if magic != _MAGIC:
            raise Refusal(f"it is damaged: no LIME record starts at byte {offset - _HEADER.size}")
        if length > size - offset:
            raise Refusal(
                f"it is truncated, or its header is wrong: expected {length} bytes "
                f"in the record {name!r}, found {size - offset}"
            )
        if name == _DATA and name in records:
            raise Refusal("it holds several configurations, and only files of one are read")
        records[name] = (offset, length)
        offset += length + -length % 8
    raise Refusal(f"it has more than {_MAX_RECORDS} LIME records")


def _tags(file: BinaryIO, record: tuple[int, int] | None) -> dict[str, str]:
    """The text of each innermost element. Real files hold XML that no strict parser takes."""
    offset, length = record or (0, 0)
    file.seek(offset)
    text = file.read(min(length, _MAX_XML_BYTES)).decode("utf-8", "replace")
    found = re.findall(r"<(?:\w{1,40}:)?(\w{1,40})(?:\s[^<>]*)?>([^<]*)(?=</)", text)
    return {tag: unescape(value.strip()) for tag, value in found}


def _tag(tags: dict[str, str], name: str, pattern: str) -> str:
    if not re.fullmatch(pattern, value := tags.get(name, ""), re.ASCII):
        raise Refusal(f"its <{name}> is {value[:60]!r}, which cannot be read")
    return value


def read(file: BinaryIO, size: int, latvolume: tuple[int, ...] | None) -> GaugeField:
    records, notices = _records(file, size), []
    if _DATA not in records:
        raise Refusal(f"it has no {_DATA} record: it is truncated, or holds no gauge field")
    offset, length = records[_DATA]
    if "ildg-format" in records:
        tags = _tags(file, records["ildg-format"])
        if (group := _tag(tags, "field", r"\w{1,60}")).lower() != "su3gauge":
            raise Refusal(f"it holds another gauge group or field: {group}, not su3gauge")
        dtype = _TYPES[_tag(tags, "precision", "32|64")]
        latvolume = tuple(int(_tag(tags, f"l{axis}", r"\d{1,18}")) for axis in "txyz")
    else:
        file.seek(offset)
        dtype = layout.likeliest(file, _TYPES.values())
        if latvolume is None:
            latvolume = _hypercube(length, dtype)
            notices.append(
                f"it has no ildg-format record; by its size it is {latvolume[0]}^4 "
                f"in {4 * dtype.itemsize} bits, and is read so"
            )
    if len(latvolume) != 4:
        raise Refusal(f"it holds SU(3) links, which need 4 extents, not {list(latvolume)}")
    check_size(latvolume, layout.site_bytes(dtype), length)

    file.seek(offset)
    checksum = _SiteChecksum(dtype)
    links = layout.read_slices(file, latvolume, dtype, checksum.add_sites)
    if checksummed := "scidac-checksum" in records:
        tags = _tags(file, records["scidac-checksum"])
        stated = [int(_tag(tags, name, "(0x)?[0-9a-fA-F]{1,8}"), 16) for name in ("suma", "sumb")]
        if stated != checksum.sums:
            raise Refusal(layout.mismatch(stated, checksum.sums))
    metadata = typed_metadata(_tags(file, records.get("scidac-record-xml")))
    return GaugeField(links, "ildg", metadata, notices, _checksummed=checksummed)


def _hypercube(length: int, dtype: np.dtype) -> tuple[int, ...]:
    extent = math.isqrt(math.isqrt(length // layout.site_bytes(dtype)))
    if not extent or extent**4 * layout.site_bytes(dtype) != length:
        raise Refusal(
            f"it has no ildg-format record, and its {length} bytes of links fit no hypercubic "
            "lattice: give its dimensions with --latvolume T,X,Y,Z"
        )
    return (extent,) * 4


def _xml(root: str, attributes: str = "", **children: object) -> bytes:
    body = "".join(f"<{tag}>{escape(str(value))}</{tag}>" for tag, value in children.items())
    return f'<?xml version="1.0" encoding="UTF-8"?><{root}{attributes}>{body}</{root}>'.encode()


def write(file: BinaryIO, stored: GaugeField) -> None:
    """With the SciDAC records too, which QIO, and so Chroma and MILC, look for."""
    links, (t, x, y, z) = stored.links, stored.latvolume
    bits, letter = 4 * links.itemsize, "F" if links.itemsize == 8 else "D"
    metadata = {name: stored.metadata[name] for name in METADATA if name in stored.metadata}

    def record(name: str, payload: bytes, flags: int = 0) -> None:
        file.write(_HEADER.pack(_MAGIC, 1, flags, len(payload), name.encode()))
        file.write(payload + bytes(-len(payload) % 8))

    whole = _xml("scidacFile", version=1.1, spacetime=4, dims=f"{x} {y} {z} {t} ", volfmt=0)
    record("scidac-private-file-xml", whole, _BEGIN)
    record("scidac-file-xml", _xml("info", creator="l2hmc"), _END)
    sizes = {"colors": 3, "spins": 1, "typesize": 9 * links.itemsize, "datacount": 4}
    kind = {"recordtype": 0, "datatype": f"QDP_{letter}3_ColorMatrix", "precision": letter}
    # No real date: the same configuration is always the same bytes.
    private = _xml("scidacRecord", "", version=1.1, date="unknown", **kind, **sizes)
    record("scidac-private-record-xml", private, _BEGIN)
    record(
        "scidac-record-xml",
        _xml("info", "", plaq=stored.plaqs, linktr=stored.link_trace, **metadata),
    )
    shape = {"precision": bits, "lx": x, "ly": y, "lz": z, "lt": t}
    namespace = ' xmlns="http://www.lqcd.org/ildg"'
    record("ildg-format", _xml("ildgFormat", namespace, version=1.0, field="su3gauge", **shape))
    record("ildg-data-lfn", f"lfn://l2hmc/{metadata.get('trajectory', 0)}".encode())

    checksum = _SiteChecksum(links.dtype)
    file.write(_HEADER.pack(_MAGIC, 1, 0, links.nbytes, _DATA.encode()))
    for raw in layout.big_endian_slices(links):
        checksum.add_sites(raw)
        file.write(raw)
    suma, sumb = (f"{word:x}" for word in checksum.sums)
    record("scidac-checksum", _xml("scidacChecksum", version=1.0, suma=suma, sumb=sumb), _END)
