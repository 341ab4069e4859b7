"""Extrapolate dimensionless products to the continuum, linearly in a^2 / t0."""

import argparse
import sys
from pathlib import Path


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="l2hmc continuum", description=__doc__)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="the folder of a run, a sweep or an analysis")
    add("-o", "--output", required=True, metavar="FOLDER")
    products = "products of powers, such as 'chi_top*t0^2,r0/sqrt(t0)'; default: %(default)s"
    add("--observables", default="chi_top*t0^2", metavar="A,B", help=products)
    options = parser.parse_intermixed_args(arguments)

    from l2hmc.report import Continuum, read_runs  # after --help, which should be quick

    texts = [text for text in options.observables.strip("[] ").split(",") if text.strip()]
    limits = Continuum(read_runs(*options.runs), texts)
    limits.save(Path(options.output))
    print(limits)
    for warning in limits.summary["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"The results are in {options.output}.")
