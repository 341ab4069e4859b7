"""LIME: a sequence of records, each with a type and a payload."""

import re
import struct
from collections.abc import Iterable
from typing import BinaryIO
from xml.sax.saxutils import escape, unescape

from l2hmc.storage.gauge.field import Refusal

BEGIN, END = 0x8000, 0x4000  # the flags of a message's first and last record

_MAGIC = 0x456789AB
_HEADER = struct.Struct(">IHHQ128s")
_MAX_RECORDS = 10_000
_MAX_TEXT_BYTES = 2**20


def recognises(start: bytes) -> bool:
    return start.startswith(_MAGIC.to_bytes(4))


class Records:
    """`places` has the offset and length of each type's payload."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self.places = file, dict[str, tuple[int, int]]()
        offset = 0
        for _ in range(_MAX_RECORDS):
            if offset >= size:
                return
            file.seek(offset)
            offset += _HEADER.size
            if offset > size:
                raise Refusal(f"it is truncated: expected {offset} bytes or more, found {size}")
            magic, _, _, length, label = _HEADER.unpack(file.read(_HEADER.size))
            name = label.partition(b"\0")[0].decode("latin-1").strip()
            if magic != _MAGIC:
                raise Refusal(
                    f"it is damaged: no LIME record starts at byte {offset - _HEADER.size}"
                )
            if length > size - offset:
                raise Refusal(
                    f"it is truncated, or its header is wrong: expected {length} bytes "
                    f"in the record {name!r}, found {size - offset}"
                )
            if name.endswith("binary-data") and name in self.places:
                raise Refusal("it holds several configurations, and only files of one are read")
            self.places[name] = (offset, length)
            offset += length + -length % 8
        raise Refusal(f"it has more than {_MAX_RECORDS} LIME records")

    def __contains__(self, name: str) -> bool:
        return name in self.places

    def text(self, name: str) -> str:
        """It is empty if there is no such record."""
        offset, length = self.places.get(name, (0, 0))
        self._file.seek(offset)
        return self._file.read(min(length, _MAX_TEXT_BYTES)).decode("utf-8", "replace")

    def tags(self, name: str) -> dict[str, str]:
        """The text of each innermost element. Real files hold XML that no strict parser takes."""
        found = re.findall(r"<(?:\w{1,40}:)?(\w{1,40})(?:\s[^<>]*)?>([^<]*)(?=</)", self.text(name))
        return {tag: unescape(value.strip()) for tag, value in found}


def tag(tags: dict[str, str], name: str, pattern: str, default: str = "") -> str:
    if not re.fullmatch(pattern, value := tags.get(name, default), re.ASCII):
        raise Refusal(f"its <{name}> is {value[:60]!r}, which cannot be read")
    return value


def xml(root: str, attributes: str = "", /, **children: object) -> bytes:
    body = _elements(children.items())
    return f'<?xml version="1.0" encoding="UTF-8"?><{root}{attributes}>{body}</{root}>'.encode()


def _elements(children: Iterable[tuple[str, object]]) -> str:
    """A dict becomes elements with its names, and a list becomes elements named `elem`."""

    def content(value: object) -> str:
        if isinstance(value, dict):
            return _elements(value.items())
        return (
            _elements(("elem", a) for a in value) if isinstance(value, list) else escape(str(value))
        )

    return "".join(f"<{name}>{content(value)}</{name}>" for name, value in children)


def header(name: str, length: int, flags: int = 0) -> bytes:
    return _HEADER.pack(_MAGIC, 1, flags, length, name.encode())


def record(name: str, payload: bytes, flags: int = 0) -> bytes:
    return header(name, len(payload), flags) + payload + bytes(-len(payload) % 8)
