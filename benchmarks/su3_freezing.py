"""HMC, the heat bath, tempering and the learned bias for DBW2, on one thread, where Q freezes.

Changes of Q are rare, so counting and timing are apart. `--count` extends one run, on a machine
that may be busy, and writes its counts into su3_freezing/. Without it, the samplers take turns on
the clock with the counted settings, and the table is printed.
"""

import argparse
import json
import math
import time
from contextlib import redirect_stdout
from pathlib import Path
from sys import stderr

import numpy as np

from l2hmc.analysis.estimate import estimate, ratio, show
from l2hmc.analysis.gains import break_even
from l2hmc.analysis.replicas import by_replica, without_swaps
from l2hmc.configs import get_experiment
from l2hmc.report import read_run
from l2hmc.runs.sampling import Sampling
from l2hmc.runs.training import TrainingStage
from l2hmc.samplers.chains import Chains
from l2hmc.storage.memory import keep_freed_memory
from runs import write_weights

COUNTS = Path(__file__).with_suffix("")
EXTENTS = {0.95: 8, 1.0: 10, 1.1: 12}
SAMPLERS = {
    "hmc": "HMC",
    "heatbath": "heat bath",
    "tempering": "tempering",
    "eval": "bias",
    "flat": "bias with V = 0",
}
RIVALS = ("hmc", "heatbath", "tempering")
COMMON = [
    "experiment=ensemble",
    "action=dbw2",
    "precision=float32",
    "threads=1",
    "flow.time=2",
    "flow.step=0.15",
    "checkpoint_seconds=120",
    "save_gauge.every=0",
]
# Long draws waste less time on measuring, where Q changes only after hundreds of them.
LONG_DRAWS = {
    "hmc": [],
    "heatbath": ["heatbath.updates=40"],
    "tempering": ["tempering.cycles=20"],
    "eval": ["bias.cycles=6"],
    "flat": ["bias.cycles=6"],
}
TRAINING = ["network=bias", "steps.nera=1", "steps.nepoch=5000", "steps.log=20"]
# No run at beta 1.1 measures Q^2. Its box has this share of the volume at 1.0, in units of r0.
VOLUME_SHARE = (12 / 6.2) ** 4 / (10 / 4.96) ** 4
CHUNK_SECONDS, TURNS = 300, 5


def job(sampler: str) -> str:
    return "eval" if sampler == "flat" else sampler


def counted(beta: float, sampler: str) -> list[dict]:
    paths = sorted(COUNTS.glob(f"beta{beta}-{sampler}-seed*.json"))
    return [json.loads(path.read_text()) for path in paths]


def weights(beta: float) -> Path:
    return COUNTS / f"beta{beta}-bias.h5"


def overrides(beta: float, sampler: str, first: bool = False) -> list[str]:
    """The `first` run of a case is tuned and trained. Later ones take its settings and weights."""
    case = [f"beta={beta}", f"dynamics.latvolume={[EXTENTS[beta]] * 4}"]
    case += [f"samplers=[{job(sampler)}]", *["network=bias"] * (sampler == "flat")]
    if first:
        return [
            *COMMON,
            *case,
            *["hmc.tune_seconds=10"] * (sampler not in ("eval", "flat")),
            *LONG_DRAWS[sampler] * (beta == 1.1),
            *TRAINING * (sampler == "eval"),
        ]
    case += [f"load='{weights(beta)}'"] * (sampler == "eval")
    return COMMON + case + counted(beta, sampler)[0]["settings"]


def counts_of(folder: Path, sampler: str) -> dict:
    with read_run(folder) as run:
        entry, charge = run.summary["samplers"][sampler], by_replica(run.histories[sampler])["intQ"]
        jumps = np.diff(np.asarray(without_swaps(charge))[0])
        replica = charge["drawn_from"].values[0, 1:] if "drawn_from" in charge.coords else 0 * jumps
        mean_square, steps = float(np.mean(charge.values**2)), run.record["stages"]["train"]["step"]
    same_field, jumps = np.diff(replica[jumps != 0]) == 0, jumps[jumps != 0]
    names, group = {"eps": "dynamics.eps_hmc"}, "bias" if sampler == "eval" else sampler
    settings = {k: a for k, a in entry["settings"].items() if k != "tuned"}
    return {
        "settings": [f"{names.get(k, f'{group}.{k}')}={a}" for k, a in settings.items()],
        "draws": entry["draws"],
        "changes": len(jumps),
        "followed_changes": int(same_field.sum()),
        "undone_changes": int(np.sum(same_field & (jumps[1:] * jumps[:-1] < 0))),
        "round_trips": entry.get("total_round_trips"),
        "mean_square": mean_square,
        **{key: entry[key] for key in ("plaqs", "Q2", "tau_int_Q")},
        **({"train_steps": steps} if steps else {}),
    }


def count(beta: float, sampler: str, seed: int, minutes: float, keep_in: Path) -> None:
    name, stage_name = f"beta{beta}-{sampler}-seed{seed}", job(sampler)
    folder, record = keep_in.absolute() / name, COUNTS / f"{name}.json"
    if record.exists() and not folder.exists():
        raise SystemExit(f"{record} is from a run that is not in {keep_in}: take another --seed")
    first = record == min(COUNTS.glob(f"beta{beta}-{sampler}-seed*.json"), default=record)
    deadline = time.monotonic() + 60 * minutes
    while (left := deadline - time.monotonic()) > 10:
        draws = 10
        if record.exists():
            stage = json.loads((folder / "progress.json").read_text())["stages"][stage_name]
            draws = math.ceil(stage["rows"] * (1 + min(left, CHUNK_SECONDS) / stage["seconds"]))
        own = [f"seed={seed}", f"steps.test={draws}", f"outdir='{folder}'"]
        experiment = get_experiment([*overrides(beta, sampler, first), *own])
        experiment.train()
        experiment.evaluate(stage_name)
        COUNTS.mkdir(exist_ok=True)
        if first and sampler == "eval":
            write_weights(folder, weights(beta))
        record.write_text(json.dumps(counts_of(folder, stage_name), indent=1) + "\n")


def seconds_a_draw(beta: float, samplers: list[str]) -> dict[str, tuple[float, float]]:
    """Each sampler's median time for a draw, and the share of that which is measuring.

    A step of the bias's training takes turns with them, as "train".
    """
    stages, chains, notes = {}, {}, {}
    for name in [*samplers, *["train"] * ("eval" in samplers)]:
        own = [*overrides(beta, "eval"), *TRAINING] if name == "train" else overrides(beta, name)
        experiment = get_experiment([*own, "heatbath.thermalise=10", "steps.therm=0"])
        notes[name] = {}
        simulation = experiment.simulation
        if name == "train":
            stages[name] = TrainingStage(simulation)
        else:
            stages[name] = Sampling(experiment.samplers, job(name), experiment.config, notes[name])
        chains[name] = Chains.at(stages[name].start(), simulation.measurer)
        stages[name].warm_up(chains[name])
    times = {name: [] for name in stages}
    for turn in range(TURNS * (3 if beta < 1.1 else 1)):
        for name, stage in stages.items():
            started = time.perf_counter()
            chains[name], _ = stage.step(chains[name], turn)
            times[name].append(time.perf_counter() - started)
    return {
        name: (float(np.median(own)), notes[name].get("measuring_seconds", 0) / sum(own))
        for name, own in times.items()
    }


def totals(beta: float, sampler: str) -> dict:
    runs = counted(beta, sampler)
    keys = ("draws", "changes", "followed_changes", "undone_changes")
    return runs[0] | {k: sum(run[k] for run in runs) for k in keys} | {"tau": mean_tau(runs)}


def mean_tau(runs: list[dict]) -> dict | None:
    """Of the runs that measure tau_int(Q), each weighted by its draws."""
    found = [(run["draws"], *run["tau_int_Q"].values()) for run in runs if run["tau_int_Q"]]
    if not found:
        return None
    draws, means, errors = np.transpose(found)
    return estimate(draws @ means / draws.sum(), np.linalg.norm(draws * errors) / draws.sum())


def squared_charge(beta: float) -> dict:
    """The mean over the runs, each weighted by its changes. 8 Q^2 changes are worth two samples."""
    if beta == 1.1:
        return {key: VOLUME_SHARE * value for key, value in squared_charge(1.0).items()}
    runs = [run for sampler in SAMPLERS for run in counted(beta, sampler)]
    changes = [run["changes"] for run in runs]
    mean = np.average([run["mean_square"] for run in runs], weights=changes)
    return estimate(mean, mean * math.sqrt(4 * mean / sum(changes)))


def samples_an_hour(own: dict, square: dict) -> dict | float:
    """An estimate from tau_int. Without one it is an upper bound, as if no change were undone."""
    if own["tau"]:
        return ratio(estimate(own["draws"] / own["hours"] / 2, 0.0), own["tau"])
    return (own["changes"] + 3) / (4 * square["mean"] * own["hours"])


def gain(rate: dict | float, other: dict | float) -> str:
    """The ratio of two rates. Over an upper bound it is a lower bound."""
    if isinstance(rate, float):
        return ""
    if isinstance(other, float):
        return f"> {show(ratio(rate, estimate(other, 0.0)))}"
    return show(ratio(rate, other))


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def header(*names: str) -> list[str]:
    return [row(*names), row(*["---"] * len(names))]


def bias_row(beta: float, found: dict, training_seconds: float) -> str:
    """Its gain over each other sampler, and its break-even against the one that may be fastest."""
    rate, others = found["eval"]["rate"], [found[name]["rate"] for name in RIVALS]
    rivals = [estimate(other, 0.0) if isinstance(other, float) else other for other in others]
    even = break_even(training_seconds / 3600, rate, max(rivals, key=lambda rival: rival["mean"]))
    cells = [gain(rate, other) for other in others]
    return row(beta, *cells, f"{training_seconds:.0f}", show(even) if even else "no clear gain")


def tables() -> None:
    rates = header(
        *("β", "Q²", "sampler", "draws", "seconds per draw", "share of measuring", "changes"),
        *("undone by the next", "τ of Q", "effective samples per hour"),
    )
    gains = header(
        *("β", "the bias over HMC", "over the heat bath", "over tempering"),
        *("training (s)", "break-even (samples)"),
    )
    for beta in EXTENTS:
        found = {name: totals(beta, name) for name in SAMPLERS if counted(beta, name)}
        with redirect_stdout(stderr):
            paces, square = seconds_a_draw(beta, list(found)), squared_charge(beta)
        for name, own in found.items():
            pace, measuring = paces[name]
            own["hours"] = own["draws"] * pace / 3600
            rate = own["rate"] = samples_an_hour(own, square)
            cells = [beta, show(square), SAMPLERS[name], own["draws"], f"{pace:.3g}"]
            cells += [f"{measuring:.2f}", own["changes"]]
            cells.append(f"{own['undone_changes']} of {own['followed_changes']}")
            cells.append(show(own["tau"]) if own["tau"] else "frozen")
            rates.append(row(*cells, f"< {rate:.3g}" if isinstance(rate, float) else show(rate)))
        if "eval" in found:
            gains.append(bias_row(beta, found, found["eval"]["train_steps"] * paces["train"][0]))
    print(*rates, "", *gains, sep="\n")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", choices=SAMPLERS)
parser.add_argument("--beta", type=float, choices=EXTENTS, default=1.1)
parser.add_argument(
    "--seed", type=int, default=1, help="a new, higher one adds a run to the counts"
)
parser.add_argument("--minutes", type=float, default=20)
parser.add_argument("--keep-in", type=Path, default=Path("outputs"), help="the runs' folder")
options = parser.parse_args()
keep_freed_memory()
if options.count:
    count(options.beta, options.count, options.seed, options.minutes, options.keep_in)
else:
    tables()
