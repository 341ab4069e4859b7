"""What the file commands share."""

import argparse
import re
import sys

from l2hmc.gauge import GaugeField, read_gauge


def _extents(text: str) -> tuple[int, ...]:
    parts = re.split(r"[x,\s]+", text.strip("[]() ").lower())
    if len(parts) != 4 or not all(re.fullmatch(r"[0-9]{1,9}", part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r}: give four extents, such as 16,8,8,8")
    return tuple(map(int, parts))


def names(text: str) -> list[str]:
    """A list as people type it: `a,b`, `a b` or `[a, b]`."""
    return re.findall(r"[^\s,\[\]]+", text)


def file_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"l2hmc {command}", description=description)
    parser.add_argument(
        "--latvolume",
        type=_extents,
        metavar="T,X,Y,Z",
        help="the dimensions of a LIME file that does not state them",
    )
    return parser


def read_with_notices(path: str, latvolume: tuple[int, ...] | None) -> GaugeField:
    stored = read_gauge(path, latvolume)
    for notice in stored.notices:
        print(f"l2hmc: notice: {path}: {notice}", file=sys.stderr)
    return stored
