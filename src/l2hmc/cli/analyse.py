"""Measure an ensemble of gauge files into a run folder. Repeat it to add new files."""

import sys
from pathlib import Path

from l2hmc.cli.arguments import file_parser, names
from l2hmc.errors import ConfigError

_LOOP_OPTIONS = {
    "smearing": "wilson_loops.smearing",
    "smearing_steps": "wilson_loops.steps",
    "smearing_weight": "wilson_loops.weight",
    "max_r": "wilson_loops.max_r",
    "max_t": "wilson_loops.max_t",
}


def main(arguments: list[str]) -> None:
    parser = file_parser("analyse", __doc__)
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a gauge file, or a folder with such files")
    add("-o", "--output", required=True, metavar="FOLDER")
    add("--flow-time", metavar="T", help="default: scales, which is just beyond t0 and w0")
    add("--flow-step", metavar="H", help="default: 0.1")
    add("--observables", type=names, metavar="A,B", help="besides the usual, such as wilson_loops")
    add("--glueball-steps", type=names, metavar="N,N", help="see l2hmc --help glueballs")
    add("--name", help="a label for the table and the report")
    add("--workers", type=int, metavar="N", help="default: all cores, as far as memory allows")
    add = parser.add_argument_group("Wilson loops; see l2hmc --help wilson_loops").add_argument
    add("--smearing", metavar="ape|stout|none", help="default: ape")
    add("--smearing-steps", metavar="N")
    add("--smearing-weight", metavar="W")
    add("--max-r", metavar="R")
    add("--max-t", metavar="T")
    add("--c1", type=float, help="of the action, for the potential of files that do not state it")
    add = parser.add_argument_group("Mesons; see l2hmc --help mesons").add_argument
    add("--kappa", type=names, metavar="K[,K]", help="default: that of the files")
    add("--csw", metavar="C", help="default: that of the files, or 0")
    add("--sources", metavar="N", help="default: 4")
    options = parser.parse_intermixed_args(arguments)
    if options.workers is not None and options.workers < 1:
        parser.error("--workers must be at least 1")

    from l2hmc.analysis.table import closing_text
    from l2hmc.ensemble.analysis import analyse
    from l2hmc.storage.limits import available_cores
    from l2hmc.storage.memory import keep_freed_memory

    keep_freed_memory()
    paths = [Path(path).expanduser() for path in options.paths]
    output = Path(options.output).expanduser()
    cores = options.workers or available_cores()
    run, left_out = analyse(paths, output, _given_keys(vars(options)), cores)
    with run:
        print(closing_text(run.title, run.summary))
        for warning in run.summary["warnings"]:
            print(f"Warning: {warning}", file=sys.stderr)
    print(f"The results are in {output}.")
    if left_out or any(sampler["failure"] for sampler in run.summary["samplers"].values()):
        sys.exit(1)


def _given_keys(options: dict) -> dict:
    """The keys that the options stand for, validated by the schema."""
    from l2hmc.configs.schema.dynamics import Flow, Glueballs, WilsonLoops
    from l2hmc.configs.schema.parts import observable
    from l2hmc.configs.schema.quarks import Mesons

    flow = {key: options[f"flow_{key}"] for key in ("time", "step") if options[f"flow_{key}"]}
    loops = {
        key.partition(".")[2]: options[name] for name, key in _LOOP_OPTIONS.items() if options[name]
    }
    given = {f"flow.{key}": Flow(**flow)[key] for key in flow}
    given |= {f"wilson_loops.{key}": WilsonLoops(**loops)[key] for key in loops}
    mesons = {key: options[key] for key in ("kappa", "csw", "sources") if options[key]}
    given |= {f"mesons.{key}": Mesons(**mesons).to_dict()[key] for key in mesons}
    if steps := options["glueball_steps"]:
        given["glueballs.steps"] = list(Glueballs(**{"steps": steps}).steps)
    try:
        chosen = list(map(observable, options["observables"] or ()))
        chosen += ["wilson_loops"] * bool(loops) + ["mesons"] * bool(mesons)
        chosen += ["glueballs"] * bool(steps)
    except ValueError as error:
        raise ConfigError(f"--observables {','.join(options['observables'])}: {error}") from None
    latvolume = {"latvolume": list(options["latvolume"])} if options["latvolume"] else {}
    given |= {"name": options["name"]} if options["name"] else {}
    if (c1 := options["c1"]) is not None:
        if not -10 <= c1 < 0.125:
            raise ConfigError(f"--c1 {c1:g}: use a number from -10 to below 0.125")
        given["c1"] = c1
    return given | latvolume | ({"observables": chosen} if chosen else {})
