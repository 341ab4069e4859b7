"""NERSC: a text header, then each link, whole or without its last row."""

import math
import re
from decimal import Decimal
from typing import BinaryIO

import numpy as np

from l2hmc.storage.gauge import layout
from l2hmc.storage.gauge.field import GaugeField, Refusal, check_colours, check_size, typed_metadata

_MAX_HEADER_BYTES = 2**20
_DATATYPE = r"4D_SU([0-9]{1,3})_GAUGE(_\1X\1)?"
_ORDERS = {"BIG": ">", "LITTLE": "<", "SMALL": "<", "": "><"}
# Grid's tolerances.
_CLAIMS = {"PLAQUETTE": ("plaqs", 1e-5), "LINK_TRACE": ("link_trace", 1e-6)}


def recognises(start: bytes) -> bool:
    return start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"BEGIN_HEADER")


class _WordSum:
    def __init__(self, order: str) -> None:
        self.value, self._words = 0, np.dtype(np.uint32).newbyteorder(order)  # type: ignore[arg-type]

    def add(self, raw: bytes) -> None:
        self.value = (
            self.value + int(np.frombuffer(raw, self._words).sum(dtype=np.uint32))
        ) % 2**32


def _read_header(file: BinaryIO) -> dict[str, str]:
    header: dict[str, str] = {}
    while file.tell() < _MAX_HEADER_BYTES and (line := file.readline(_MAX_HEADER_BYTES)):
        key, _, value = line.decode("latin-1").partition("=")
        if key.strip() == "END_HEADER":
            return header
        header[key.strip().upper()] = value.strip()
    raise Refusal(f"it is truncated or damaged: no END_HEADER in its first {file.tell()} bytes")


def _entry(header: dict[str, str], key: str, pattern: str, default: str | None = None) -> re.Match:
    value = header.get(key, default)
    if value is None:
        raise Refusal(f"its header lacks {key}")
    if not (match := re.fullmatch(pattern, value.upper(), re.ASCII)):
        raise Refusal(f"its header has {key} = {value[:60]!r}, which cannot be read")
    return match


def read(file: BinaryIO, size: int, _latvolume: tuple[int, ...] | None) -> GaugeField:
    header = _read_header(file)
    kind = _entry(header, "DATATYPE", r"\w{1,60}")[0]
    if not (named := re.fullmatch(_DATATYPE, kind)):
        raise Refusal(f"it holds another gauge group or field: DATATYPE = {kind}, not SU(N)")
    check_colours(colours := int(named[1]))
    rows, found = colours - (not named[2]), size - file.tell()
    latvolume = tuple(
        int(_entry(header, f"DIMENSION_{n}", r"\+?\d{1,18}")[0]) for n in (4, 1, 2, 3)
    )

    number = _entry(header, "FLOATING_POINT", r"(?:IEEE(32|64)_?(BIG|LITTLE|SMALL|))?", "")
    widths = [int(number[1]) // 4] if number[1] else [8, 16]
    candidates = [np.dtype(f"{o}c{width}") for width in widths for o in _ORDERS[number[2] or ""]]
    encodings = [layout.Encoding(dtype, colours, rows) for dtype in candidates]
    encoding = layout.likeliest(file, encodings, found / max(math.prod(latvolume), 1))
    check_size(latvolume, encoding.site_bytes, found)

    checksum = _WordSum(encoding.dtype.byteorder)
    links = layout.read_slices(file, latvolume, encoding, checksum.add)
    notices = layout.misnamed(encodings[0], encoding)
    stored = GaugeField(links, "nersc", notices=notices, _last_row_is_rebuilt=rows < colours)
    if stated := re.fullmatch(r"(?:0x)?([0-9a-f]{1,16})", header.get("CHECKSUM", "").lower()):
        if int(stated[1], 16) % 2**32 != checksum.value:
            raise Refusal(layout.mismatch([int(stated[1], 16)], [checksum.value]))
    else:
        stored._checksummed = False
        stored.notices.append("it has no readable checksum, so none was checked")
    for key, (name, tolerance) in _CLAIMS.items():
        if key in header:
            text = _entry(header, key, r"[+-]?(\d{1,9}\.?\d{0,60}|\.\d{1,60})([ED][+-]?\d{1,3})?")[
                0
            ]
            claim = Decimal(text.replace("D", "E"))
            # A value with few digits is rounded, but one with fewer than four is no measurement.
            rounding = 0.5 * 10.0 ** min(int(claim.as_tuple().exponent), -4)
            stored._claims[name] = (float(claim), tolerance + rounding)
    entries = {key.lower(): value for key, value in header.items()}
    stored.metadata = typed_metadata(entries | {"trajectory": header.get("SEQUENCE_NUMBER")})
    return stored


def datatype(stored: GaugeField) -> str:
    return "4D_SU{0}_GAUGE_{0}x{0}".format(stored.links.shape[-1])


def write(file: BinaryIO, stored: GaugeField) -> None:
    checksum = _WordSum(">")
    for raw in layout.big_endian_slices(stored.links):
        checksum.add(raw)
    t, *space = stored.latvolume
    metadata = {key.upper(): value for key, value in stored.metadata.items()}
    header = {
        "HDR_VERSION": "1.0",
        "DATATYPE": datatype(stored),
        "STORAGE_FORMAT": "1.0",
        **{f"DIMENSION_{n}": extent for n, extent in enumerate([*space, t], 1)},
        **{f"BOUNDARY_{n}": "PERIODIC" for n in range(1, 4)},
        "BOUNDARY_4": stored.boundary.upper(),
        "CHECKSUM": f"{checksum.value:08x}",
        "PLAQUETTE": f"{stored.plaqs:.12f}",
        "LINK_TRACE": f"{stored.link_trace:.12f}",
        "FLOATING_POINT": f"IEEE{4 * stored.links.itemsize}BIG",
        "ENSEMBLE_ID": "l2hmc",
        "ENSEMBLE_LABEL": "l2hmc",
        "CREATOR": "l2hmc",
        "SEQUENCE_NUMBER": metadata.pop("TRAJECTORY", 0),
        **metadata,
    }
    entries = [f"{key} = {' '.join(str(value).split())}" for key, value in header.items()]
    file.write("\n".join(["BEGIN_HEADER", *entries, "END_HEADER\n"]).encode("ascii", "replace"))
    file.writelines(layout.big_endian_slices(stored.links))
