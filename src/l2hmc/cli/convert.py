"""Rewrite a gauge file in the format of OUT's suffix: .nersc, .ildg, .scidac, .openqcd or .h5."""

import os

from l2hmc.cli.arguments import file_parser, read_with_notices
from l2hmc.errors import StorageError
from l2hmc.gauge import write_gauge


def main(arguments: list[str]) -> None:
    parser = file_parser("convert", __doc__)
    parser.add_argument("source", metavar="IN")
    parser.add_argument("target", metavar="OUT")
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")
    options = parser.parse_args(arguments)
    stored = read_with_notices(options.source, options.latvolume)
    if os.path.lexists(options.target) and not options.force:
        raise StorageError(f"{options.target} exists: choose another name, or add --force")
    write_gauge(options.target, stored.links, boundary=stored.boundary, **stored.metadata)
