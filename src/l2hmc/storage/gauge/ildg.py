"""ILDG and SciDAC: LIME records, of which one holds the links and others describe them."""

import math
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from l2hmc.storage.gauge import layout, lime, nersc
from l2hmc.storage.gauge.field import (
    METADATA,
    GaugeField,
    Refusal,
    check_colours,
    check_size,
    typed_metadata,
)
from l2hmc.storage.gauge.layout import Encoding
from l2hmc.storage.gauge.lime import BEGIN, END, Records, tag, xml

recognises = lime.recognises

_TYPES: dict[str, np.dtype] = {"32": np.dtype(">c8"), "64": np.dtype(">c16")}
_EXTENT = r"\d{1,18}"
_NUMBER = r"[+-]?\d{1,18}\.?\d{0,60}(?:[eE][+-]?\d{1,3})?"
_PLAQUETTE_TOLERANCE = 1e-5


class _SiteChecksum(layout.RotatedXor):
    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        self._size = encoding.site_bytes

    def add_sites(self, raw: bytes) -> None:
        self.add([zlib.crc32(raw[at : at + self._size]) for at in range(0, len(raw), self._size)])


def _stated_extents(records: Records) -> Iterator[tuple[int, ...]]:
    """T, X, Y, Z from each record that has them."""
    if "ildg-format" in records:
        tags = records.tags("ildg-format")
        yield tuple(int(tag(tags, f"l{axis}", _EXTENT)) for axis in "txyz")
    if "scidac-private-file-xml" in records:
        tags = records.tags("scidac-private-file-xml")
        if tag(tags, "volfmt", _EXTENT, "0") != "0":
            raise Refusal("it is one part of a SciDAC field in several files: join them first")
        if "dims" in tags or "ildg-format" not in records:
            *space, t = map(int, tag(tags, "dims", rf"({_EXTENT}\s+){{3}}{_EXTENT}").split())
            yield (t, *space)
    element = rf"\s*<elem>\s*({_EXTENT})\s*</elem>"
    if found := re.search(f"<dimension>{4 * element}", records.text("grid-format")):
        *space, t = map(int, found.groups())
        yield (t, *space)


def _stated_encoding(records: Records) -> Encoding | None:
    if "ildg-format" in records:
        tags = records.tags("ildg-format")
        field = tag(tags, "field", r"\w{1,60}", "su3gauge")
        if not (named := re.fullmatch("su([0-9]{1,3})gauge", field.lower())):
            raise Refusal(f"it holds another gauge group or field: {field}, not SU(N)")
        check_colours(colours := int(named[1]))
        rows = tag(tags, "rows", f"{colours - 1}|{colours}", str(colours))
        return Encoding(_TYPES[tag(tags, "precision", "32|64")], colours, int(rows))
    if "scidac-private-record-xml" not in records:
        return None
    tags = records.tags("scidac-private-record-xml")
    dtype = _TYPES["32" if tag(tags, "precision", "F|D") == "F" else "64"]
    check_colours(colours := int(tag(tags, "colors", _EXTENT, "3")))
    # The name of the type differs between writers, and so does its split into four links.
    size = math.prod(int(tag(tags, name, _EXTENT)) for name in ("typesize", "datacount"))
    if size != Encoding.whole(dtype, colours).site_bytes:
        raise Refusal(
            f"it holds another gauge group or field: {colours} colours, and {size} bytes a site"
        )
    return Encoding.whole(dtype, colours)


def _tmlqcd_info(records: Records) -> dict[str, Any]:
    """The entries of the record `xlf-info`, such as `beta = 5.8`."""
    names = {"plaquette": "plaquette", "trajectory": "trajectory nr", "beta": "beta"}
    text = records.text("xlf-info")
    found = {key: re.search(rf"\b{name} *= *({_NUMBER})", text) for key, name in names.items()}
    return {key: match[1] for key, match in found.items() if match}


def read(file: BinaryIO, size: int, latvolume: tuple[int, ...] | None) -> GaugeField:
    records, notices = Records(file, size), []
    kinds = [kind for kind in ("ildg", "scidac") if f"{kind}-binary-data" in records]
    if not kinds:
        raise Refusal("it has no ildg-binary-data record: it is truncated, or holds no gauge field")
    offset, length = records.places[f"{kinds[0]}-binary-data"]
    named, stated = _stated_encoding(records), set(_stated_extents(records))
    info, own = _tmlqcd_info(records), records.tags("scidac-record-xml")
    if len(stated) > 1:
        raise Refusal(f"its records disagree on its extents: {sorted(map(list, stated))}")
    file.seek(offset)
    candidates = [named] if named else [Encoding.whole(dtype, 3) for dtype in _TYPES.values()]
    sites = max(math.prod(next(iter(stated), ())), 1)
    encoding = layout.likeliest(file, candidates, length / sites if stated else None)
    notices += layout.misnamed(named or encoding, encoding)
    if not (stated or latvolume):
        latvolume = _hypercube(length, encoding)
        notices.append(
            f"it states no extents; by its size it is {latvolume[0]}^4 "
            f"in {4 * encoding.dtype.itemsize} bits, and is read so"
        )
    extents = next(iter(stated), latvolume or ())
    if latvolume not in (None, extents):
        notices.append(f"it states the extents {list(extents)}, and is read with those")
    if len(extents) != 4:
        raise Refusal(
            f"it holds SU({encoding.colours}) links, which need 4 extents, not {list(extents)}"
        )
    check_size(extents, encoding.site_bytes, length)

    checksum = _SiteChecksum(encoding)
    links = layout.read_slices(file, extents, encoding, checksum.add_sites)
    if checksummed := "scidac-checksum" in records:
        tags = records.tags("scidac-checksum")
        sums = [int(tag(tags, name, "(0x)?[0-9a-fA-F]{1,8}"), 16) for name in ("suma", "sumb")]
        if sums != checksum.sums:
            raise Refusal(layout.mismatch(sums, checksum.sums))
    stored = GaugeField(
        links,
        kinds[0],
        typed_metadata(info | own),
        notices,
        _checksummed=checksummed,
        _last_row_is_rebuilt=encoding.rows < encoding.colours,
    )
    # The checksum does not depend on the extents, but the plaquette does.
    plaquette = info.get("plaquette") or own.get("plaq") or own.get("plaquette") or ""
    if not stated and re.fullmatch(_NUMBER, plaquette):
        stored._claims["plaqs"] = (float(plaquette), _PLAQUETTE_TOLERANCE)
        stored._mend = ", so its extents are other ones: give them with --latvolume T,X,Y,Z"
    return stored


def _hypercube(length: int, encoding: Encoding) -> tuple[int, ...]:
    extent = math.isqrt(math.isqrt(length // encoding.site_bytes))
    if not extent or extent**4 * encoding.site_bytes != length:
        raise Refusal(
            f"it states no extents, and its {length} bytes of links fit no hypercubic "
            "lattice: give its dimensions with --latvolume T,X,Y,Z"
        )
    return (extent,) * 4


def _grid_format(stored: GaugeField) -> bytes:
    """Grid's own description of a field. Its reader needs every entry."""
    t, *space = stored.latvolume
    return xml(
        "FieldMetaData",
        **{"nd": 4, "dimension": [*space, t], "boundary": ["PERIODIC"] * 4, "data_start": 0},
        **{"hdr_version": "", "storage_format": "", "link_trace": stored.link_trace},
        **{"plaquette": stored.plaqs, "checksum": 0, "scidac_checksuma": 0, "scidac_checksumb": 0},
        sequence_number=stored.metadata.get("trajectory", 0),
        data_type=nersc.datatype(stored),
        **{"ensemble_id": "l2hmc", "ensemble_label": "l2hmc", "ildg_lfn": "", "creator": "l2hmc"},
        **{"creator_hardware": "", "creation_date": "", "archive_date": ""},
        floating_point=f"IEEE{4 * stored.links.itemsize}BIG",
    )


def write(file: BinaryIO, stored: GaugeField) -> None:
    """In the `format` of the field. ILDG has the SciDAC records too, which QIO looks for."""
    links, (t, x, y, z) = stored.links, stored.latvolume
    colours = links.shape[-1]
    bits, letter = 4 * links.itemsize, "F" if links.itemsize == 8 else "D"
    metadata = {name: stored.metadata[name] for name in METADATA if name in stored.metadata}

    def record(name: str, payload: bytes, flags: int = 0) -> None:
        file.write(lime.record(name, payload, flags))

    whole = xml("scidacFile", version=1.1, spacetime=4, dims=f"{x} {y} {z} {t} ", volfmt=0)
    record("scidac-private-file-xml", whole, BEGIN)
    record("scidac-file-xml", xml("info", creator="l2hmc"), END)
    sizes = {"colors": colours, "spins": 1, "typesize": colours**2 * links.itemsize, "datacount": 4}
    kind = {"recordtype": 0, "datatype": f"QDP_{letter}{colours}_ColorMatrix", "precision": letter}
    # No real date: the same configuration is always the same bytes.
    private = xml("scidacRecord", "", version=1.1, date="unknown", **kind, **sizes)
    record("scidac-private-record-xml", private, BEGIN)
    own = xml("usqcdInfo", version=1.0, plaq=stored.plaqs, linktr=stored.link_trace, info=metadata)
    record("scidac-record-xml", own)
    if stored.format == "ildg":
        shape = {"precision": bits, "lx": x, "ly": y, "lz": z, "lt": t}
        namespace = ' xmlns="http://www.lqcd.org/ildg"'
        record(
            "ildg-format",
            xml("ildgFormat", namespace, version=1.0, field=f"su{colours}gauge", **shape),
        )
        record("ildg-data-lfn", f"lfn://l2hmc/{metadata.get('trajectory', 0)}".encode())
    # Grid reads on from its own record, and takes the next user's and private record in this order.
    record("grid-format", _grid_format(stored))
    record("scidac-record-xml", own)
    record("scidac-private-record-xml", private)

    checksum = _SiteChecksum(Encoding.whole(links.dtype, colours))
    file.write(lime.header(f"{stored.format}-binary-data", links.nbytes))
    for raw in layout.big_endian_slices(links):
        checksum.add_sites(raw)
        file.write(raw)
    suma, sumb = (f"{word:x}" for word in checksum.sums)
    record("scidac-checksum", xml("scidacChecksum", version=1.0, suma=suma, sumb=sumb), END)
