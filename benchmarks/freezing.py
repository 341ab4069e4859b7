"""HMC, the heat bath, tempering and the learned bias on one thread, in theories where Q freezes.

Changes of Q are rare, so counting and timing are apart. `--count` extends one run, on a machine
that may be busy, and writes its counts into freezing/. Without it, the samplers take turns on the
clock with the counted settings, and the tables are printed.
"""

import argparse
import json
import math
import time
from contextlib import redirect_stdout
from pathlib import Path
from sys import stderr
from typing import NamedTuple

import numpy as np

from l2hmc.analysis.estimate import estimate, ratio, show
from l2hmc.analysis.gains import break_even
from l2hmc.analysis.replicas import by_replica, without_swaps
from l2hmc.build.registry import built_in
from l2hmc.configs import get_experiment
from l2hmc.configs.schema.validate import validate
from l2hmc.report import read_run
from l2hmc.runs.sampling import Sampling
from l2hmc.runs.training import TrainingStage
from l2hmc.samplers.chains import Chains
from l2hmc.samplers.tempering.ladder import Ladder
from l2hmc.storage.folder import RunFolder
from l2hmc.storage.memory import keep_freed_memory
from runs import write_weights

COUNTS = Path(__file__).with_suffix("")
SAMPLERS = {
    "hmc": "HMC",
    "heatbath": "heat bath",
    "tempering": "tempering",
    "eval": "bias",
    "flat": "bias with V = 0",
}
RIVALS = ("hmc", "heatbath", "tempering")
PURE = "experiment=ensemble precision=float32 flow.time=2 flow.step=0.15"
PURE += " save_gauge.every=0 hmc.tune_seconds=10 network=bias"
TRAINING = ["steps.nera=1", "steps.nepoch=5000"]
CHUNK_SECONDS = 300


class Case(NamedTuple):
    words: str
    turns: int  # on the clock
    weights: Path


def su3(action: str, beta: float, extent: int, turns: int) -> Case:
    words = f"{PURE} action={action} beta={beta} dynamics.latvolume={'x'.join([str(extent)] * 4)}"
    return Case(words, turns, COUNTS / f"{action}-{beta}-bias.h5")


def preset(name: str, turns: int) -> Case:
    return Case(f"experiment={name}", turns, COUNTS.parents[1] / "checkpoints" / f"{name}.h5")


def qcd(beta: float, extent: int) -> Case:
    words = f"experiment=qcd_topology beta={beta} annealing_schedule.beta_init={beta}"
    words += f" dynamics.latvolume={'x'.join([str(extent)] * 4)}"
    return Case(words, 5, COUNTS / f"qcd-{beta}-bias.h5")


CASES = {
    "dbw2-0.95": su3("dbw2", 0.95, 8, 15),
    "dbw2-1.0": su3("dbw2", 1.0, 10, 15),
    "dbw2-1.0-large": su3("dbw2", 1.0, 16, 2),
    "dbw2-1.1": su3("dbw2", 1.1, 12, 5),
    "wilson-6.1": su3("wilson", 6.1, 12, 5),
    "large_n": preset("large_n", 3),
    "qcd-0.93": qcd(0.93, 8),
    "qcd_topology": preset("qcd_topology", 3),
}
# These runs are too short to measure Q^2. Their boxes have so many times the physical volume of
# dbw2-1.0, where r0 is 4.96 spacings, against 6.2 at beta 1.1.
VOLUMES = {"dbw2-1.0-large": 1.6**4, "dbw2-1.1": (12 / 6.2) ** 4 / (10 / 4.96) ** 4}
# A change of Q lasts if it is not undone within this many draws of its replica.
LAG, FEWEST_LASTING = 4, 10


def job(sampler: str) -> str:
    return "eval" if sampler == "flat" else sampler


def counted(case: str, sampler: str) -> list[dict]:
    paths = sorted(COUNTS.glob(f"{case}-{sampler}-seed*.json"))
    return [json.loads(path.read_text()) for path in paths]


def overrides(case: str, sampler: str, first: bool = False) -> list[str]:
    """The `first` run of a case is tuned and trained. Later ones take its settings and weights."""
    words = [*CASES[case].words.split(), f"samplers=[{job(sampler)}]", "threads=1", "steps.nera=0"]
    if sampler == "eval":
        trains = first and case != "dbw2-1.0-large"
        words += TRAINING if trains else [f"load='{CASES[case].weights}'"]
    return words if first else words + counted(case, sampler)[0]["settings"]


def ideal_round_trips(entry: dict) -> float:
    """Those of a steady state in which each round forgets the last (arXiv:1905.02939)."""
    settings, size = entry["settings"], entry["settings"]["replicas"]
    ladder = Ladder.measured(settings["ladder"], np.full(size - 1, entry["swap_rate"]["mean"]))
    return entry["draws"] * settings["cycles"] * settings["local"] / ladder.rounds_a_trip(size)


def counts_of(folder: Path, sampler: str) -> dict:
    with read_run(folder) as run:
        entry, charge = run.summary["samplers"][sampler], by_replica(run.histories[sampler])["intQ"]
        jumps = np.diff(np.asarray(without_swaps(charge))[0])
        labels = (
            charge["drawn_from"].values[0]
            if "drawn_from" in charge.coords
            else 0 * charge.values[0]
        )
        apart = (charge.values[0, LAG:] - charge.values[0, :-LAG])[labels[LAG:] == labels[:-LAG]]
        mean_square, steps = float(np.mean(charge.values**2)), run.record["stages"]["train"]["step"]
    same_field, jumps = np.diff(labels[1:][jumps != 0]) == 0, jumps[jumps != 0]
    lagged = {"lagged_pairs": len(apart), "lagged_squares": float(np.sum(apart**2.0))}
    keys = built_in(validate(RunFolder(folder).read_config()))[sampler].keys
    return {
        "settings": [f"{keys[k]}={a}" for k, a in entry["settings"].items() if k in keys],
        "draws": entry["draws"],
        "changes": len(jumps),
        "followed_changes": int(same_field.sum()),
        "undone_changes": int(np.sum(same_field & (jumps[1:] * jumps[:-1] < 0))),
        # A replica of tempering is measured so seldom that all of its changes count.
        **(lagged if sampler != "tempering" else {}),
        "round_trips": entry.get("total_round_trips"),
        **({"ideal_round_trips": ideal_round_trips(entry)} if sampler == "tempering" else {}),
        "mean_square": mean_square,
        **{key: entry[key] for key in ("plaqs", "E", "Q2", "tau_int_Q")},
        **({"train_steps": steps} if steps else {}),
    }


def count(options: argparse.Namespace) -> None:
    (case,), sampler, stage_name = options.cases, options.count, job(options.count)
    name = f"{case}-{sampler}-seed{options.seed}"
    folder, record = options.keep_in.absolute() / name, COUNTS / f"{name}.json"
    if record.exists() and not folder.exists():
        raise SystemExit(f"{record} is from a run that is not in {folder}: take another --seed")
    first = record == min(COUNTS.glob(f"{case}-{sampler}-seed*.json"), default=record)
    deadline = time.monotonic() + 60 * options.minutes
    while (left := deadline - time.monotonic()) > 10:
        draws = 10
        if record.exists():
            stage = json.loads((folder / "progress.json").read_text())["stages"][stage_name]
            draws = math.ceil(stage["rows"] * (1 + min(left, CHUNK_SECONDS) / stage["seconds"]))
        own = [f"seed={options.seed}", f"steps.test={draws}", f"outdir='{folder}'", "figures=false"]
        experiment = get_experiment([*overrides(case, sampler, first), *own, *options.set])
        experiment.train()
        experiment.evaluate(stage_name)
        if sampler == "eval" and not CASES[case].weights.exists():
            write_weights(folder, CASES[case].weights)
        record.write_text(json.dumps(counts_of(folder, stage_name), indent=1) + "\n")


def seconds_a_draw(case: str, samplers: list[str]) -> dict[str, tuple[float, float]]:
    """Each sampler's median time for a draw, and the share of that which is measuring.

    A step of the bias's training takes turns with them, as "train".
    """
    stages, chains, notes = {}, {}, {}
    trains = any("train_steps" in run for run in counted(case, "eval"))
    for name in [*samplers, *["train"] * trains]:
        own = [*overrides(case, "eval"), *TRAINING] if name == "train" else overrides(case, name)
        experiment = get_experiment([*own, "heatbath.thermalise=10", "steps.therm=0"])
        notes[name] = {}
        simulation = experiment.simulation
        if name == "train":
            stages[name] = TrainingStage(simulation)
        else:
            stages[name] = Sampling(experiment.samplers, job(name), experiment.config, notes[name])
        chains[name] = Chains.at(stages[name].start(), simulation.measurer)
        chains[name], _ = stages[name].step(chains[name], 0)  # compiles it
        notes[name]["measuring_seconds"] = 0
    times = {name: [] for name in stages}
    for turn in range(1, CASES[case].turns + 1):
        for name, stage in stages.items():
            started = time.perf_counter()
            chains[name], _ = stage.step(chains[name], turn)
            times[name].append(time.perf_counter() - started)
    return {
        name: (float(np.median(own)), notes[name]["measuring_seconds"] / sum(own))
        for name, own in times.items()
    }


def totals(case: str, sampler: str) -> dict:
    runs = counted(case, sampler)
    keys = ("draws", "changes", "followed_changes", "undone_changes")
    lasting = sum(min(run["changes"], run.get("lagged_squares", math.inf) / LAG) for run in runs)
    sums = {key: sum(run[key] for run in runs) for key in keys}
    by_growth = any("lagged_squares" in run for run in runs)
    tau = tau_from_growth(runs, lasting, case) if by_growth else mean_tau(runs)
    return runs[0] | sums | {"tau": tau, "lasting": lasting}


def tau_from_growth(runs: list[dict], lasting: float, case: str) -> dict | None:
    """(Q(t) - Q(0))^2 grows by at most 2 Q^2 / tau a draw. A short run understates tau_int."""
    if lasting < FEWEST_LASTING or not all("lagged_pairs" in run for run in runs):
        return None
    tau = 2 * squared_charge(case)["mean"] * sum(run["lagged_pairs"] for run in runs) / lasting
    return estimate(tau, tau / math.sqrt(lasting))


def mean_tau(runs: list[dict]) -> dict | None:
    """Of the runs that measure tau_int(Q), each weighted by its draws."""
    found = [(run["draws"], *run["tau_int_Q"].values()) for run in runs if run["tau_int_Q"]]
    if not found:
        return None
    draws, means, errors = np.transpose(found)
    return estimate(draws @ means / draws.sum(), np.linalg.norm(draws * errors) / draws.sum())


def squared_charge(case: str) -> dict:
    """The mean over the runs, each weighted by its changes.

    A frozen run may sit at a high charge, so that mean is at most the one of the bias's runs.
    """
    if case in VOLUMES:
        return {key: VOLUMES[case] * value for key, value in squared_charge("dbw2-1.0").items()}
    runs = [run for sampler in SAMPLERS for run in counted(case, sampler)]

    def pooled(some: list[dict]) -> dict:
        changes = [run["changes"] for run in some]
        mean = np.average([run["mean_square"] for run in some], weights=changes)
        # This is the variance of Q^2 for independent lumps, over changes / (4 Q^2) samples.
        return estimate(mean, math.sqrt((mean + 2 * mean**2) * 4 * mean / sum(changes)))

    return min(map(pooled, [runs, counted(case, "eval") or runs]), key=lambda a: a["mean"])


def awaits_round_trips(own: dict) -> bool:
    """Tempering's changes show nothing until a replica has come back from the last rung."""
    return "ideal_round_trips" in own and own["round_trips"] == 0


def samples_an_hour(own: dict, square: dict) -> dict | float:
    """An estimate from tau_int. Without one it is an upper bound, from the changes that lasted."""
    if own["tau"]:
        return ratio(estimate(own["draws"] / own["hours"] / 2, 0.0), own["tau"])
    if awaits_round_trips(own):
        # A round trip brings at most one sample.
        return own["ideal_round_trips"] / own["hours"]
    return (own["lasting"] + 3) / (4 * square["mean"] * own["hours"])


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


def bias_row(case: str, found: dict, square: dict, training_seconds: float) -> str:
    """Its gain over each other sampler, and its break-even against the one that may be fastest."""
    rate, others = found["eval"]["rate"], {n: found[n]["rate"] for n in RIVALS if n in found}
    # Q^2 cancels between two counts of changes, but not against a count of round trips.
    widened = ratio(rate, estimate(1.0, square["error"] / square["mean"]))
    rates = {name: widened if awaits_round_trips(found[name]) else rate for name in others}
    rivals = {n: estimate(a, 0.0) if isinstance(a, float) else a for n, a in others.items()}
    fastest = max(rivals, key=lambda name: rivals[name]["mean"])
    even = break_even(training_seconds / 3600, rates[fastest], rivals[fastest])
    cells = [gain(rates[name], others[name]) if name in others else "" for name in RIVALS]
    return row(case, *cells, f"{training_seconds:.0f}", show(even) if even else "n/a")


def tables(cases: list[str]) -> None:
    rates = header(
        *("case", "Q²", "sampler", "draws", "seconds per draw", "share of measuring", "changes"),
        *("undone by the next", "lasting", "τ of Q", "effective samples per hour"),
    )
    gains = header(
        *("case", "the bias over HMC", "over the heat bath", "over tempering"),
        *("training (s)", "break-even (samples)"),
    )
    for case in cases:
        found = {name: totals(case, name) for name in SAMPLERS if counted(case, name)}
        with redirect_stdout(stderr):
            paces, square = seconds_a_draw(case, list(found)), squared_charge(case)
        for name, own in found.items():
            pace, measuring = paces[name]
            own["hours"] = own["draws"] * pace / 3600
            rate = own["rate"] = samples_an_hour(own, square)
            cells = [case, show(square), SAMPLERS[name], own["draws"], f"{pace:.3g}"]
            cells += [f"{measuring:.2f}", own["changes"]]
            cells.append(f"{own['undone_changes']} of {own['followed_changes']}")
            cells.append(f"{own['lasting']:.0f}" if "lagged_pairs" in own else "")
            cells.append(show(own["tau"]) if own["tau"] else "frozen")
            rates.append(row(*cells, f"< {rate:.3g}" if isinstance(rate, float) else show(rate)))
        if "eval" in found:
            steps = found["eval"].get("train_steps", 0)
            gains.append(bias_row(case, found, square, steps and steps * paces["train"][0]))
    print(*rates, "", *gains, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--count", choices=SAMPLERS, help="the sampler to count, in one case")
    parser.add_argument("--seed", type=int, default=1, help="a new, higher one adds a run")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--keep-in", type=Path, default=Path("outputs"), help="the runs' folder")
    parser.add_argument("--set", nargs="*", default=[], help="further key=value for the run")
    options = parser.parse_args()
    keep_freed_memory()
    count(options) if options.count else tables(options.cases)
