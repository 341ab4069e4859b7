"""Render runs, or a sweep, as one HTML page that needs no network. It needs Quarto."""

import argparse
from functools import partial

from l2hmc.cli.arguments import names


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="l2hmc report", description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="the outdir of a run or a sweep")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: RUN/report.html")
    add = partial(parser.add_argument, type=names, default=[], metavar="A,B")
    add("--observables", help="the estimates in which several runs are compared, such as t0,w0")
    add("--against", help="the keys that they are drawn against; default: those that differ")
    parsed = parser.parse_intermixed_args(arguments)

    from l2hmc.report import write_report  # after --help, which should be quick

    print(
        write_report(
            *parsed.runs,
            output=parsed.output,
            observables=parsed.observables,
            against=parsed.against,
        )
    )
