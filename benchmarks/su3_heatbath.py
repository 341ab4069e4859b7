"""The heat bath against HMC on 12^4 at beta 5.9. With --keep-in, a repeat adds to the same runs."""

import argparse
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from sys import stderr

from l2hmc.analysis.estimate import estimate, ratio, show
from l2hmc.configs import get_experiment
from l2hmc.report import read_run
from l2hmc.storage.memory import keep_freed_memory

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=20)
parser.add_argument("--keep-in", type=Path, help="the folder of the runs")
options = parser.parse_args()
deadline = time.monotonic() + 60 * options.minutes

COMMON = [
    "experiment=ensemble",
    "seed=1",
    "beta=5.9",
    "precision=float32",
    "dynamics.latvolume=[12,12,12,12]",
    "nchains=2",
    "start=hot",
    "heatbath.thermalise=300",
    "steps.therm=4",
    "flow.time=2.4",
    "flow.step=0.15",
    "save_gauge.every=0",
]
# Each run's sampler, its settings, and its seconds in a turn.
RUNS = {
    "HMC": ("hmc", ["samplers=[hmc]", "flow.every=2", "hmc.tune_seconds=40"], 60),
    "heat bath": ("heatbath", ["hmc.tune_seconds=30"], 25),
    "heat bath, short draws": ("heatbath", ["heatbath.overrelax=4", "heatbath.updates=5"], 20),
}


def entry(folder: Path, sampler: str) -> dict:
    with read_run(folder) as run:
        return run.summary["samplers"].get(sampler, {}) | {"warnings": run.summary["warnings"]}


def measure(root: Path) -> None:
    """The runs take turns, so that a slow spell of the machine falls on all alike."""
    while time.monotonic() < deadline:
        for name, (sampler, settings, seconds) in RUNS.items():
            done = entry(root / name, sampler) if (root / name).exists() else {}
            draws = round(done["draws"] * (1 + seconds / done["seconds"])) if "draws" in done else 4
            own = [f"steps.test={draws}", f"outdir='{root / name}'"]
            get_experiment([*COMMON, *settings, *own]).evaluate(sampler)


def report(root: Path) -> None:
    found = [entry(root / name, sampler) for name, (sampler, _, _) in RUNS.items()]
    rows = {
        "draws of each of 2 chains": [str(s["draws"]) for s in found],
        "forces or sweeps per draw": [str(s.get("sweeps", s["force_evals"])) for s in found],
        "seconds": [f"{s['seconds']:.0f}" for s in found],
        "share of measuring": [f"{1 - s['update_seconds'] / s['seconds']:.2f}" for s in found],
    }
    keys = {
        "plaquette": "plaqs",
        "Q²": "Q2",
        "t₀": "t0",
        "τ of Q": "tau_int_Q",
        "τ of E": "tau_int_E",
    }
    rows |= {label: [show(s[key]) for s in found] for label, key in keys.items()}
    for slow in "QE":
        rates = [s[f"ess_{slow}_per_second"] for s in found]
        rows[f"effective samples of {slow} per second"] = list(map(show, rates))
        rows[f"gain on {slow}"] = ["1", *(show(ratio(rate, rates[0])) for rate in rates[1:])]
        updating = [
            ratio(rate, estimate(s["update_seconds"] / s["seconds"], 0))
            for rate, s in zip(rates, found, strict=True)
        ]
        rows[f"gain on {slow}, counting updates only"] = [
            "1",
            *(show(ratio(rate, updating[0])) for rate in updating[1:]),
        ]
    print("| |", " | ".join(RUNS), "|\n" + "| --- " * 4 + "|")
    for label, cells in rows.items():
        print(f"| {label} |", " | ".join(cells), "|")
    for name, sampler in zip(RUNS, found, strict=True):
        print(name, sampler["settings"], *sampler["warnings"])


keep_freed_memory()
with tempfile.TemporaryDirectory() as scratch:
    folder = (options.keep_in or Path(scratch)).absolute()
    with redirect_stdout(stderr):
        measure(folder)
    report(folder)
