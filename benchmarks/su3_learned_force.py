"""SU(3) on a lattice that holds topology: the learned force and shift against tuned HMC."""

import argparse
import json
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from sys import stderr

from l2hmc.analysis.estimate import ratio, show
from l2hmc.configs import get_experiment

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--extent", type=int, default=12)
parser.add_argument("--minutes", type=float, default=60)
parser.add_argument("--keep-in", type=Path, help="a new folder for the runs")
options = parser.parse_args()
deadline = time.monotonic() + 60 * options.minutes

VOLUME = ",".join([str(options.extent)] * 4)
COMMON = (
    f"experiment=su3 seed=1 precision=float32 dynamics.latvolume=[{VOLUME}]"
    " annealing_schedule.beta_final=5.9 nchains=2 dynamics.nchains=2 steps.therm=10"
    " flow.time=2.4 flow.step=0.15 flow.every=2"
).split()
THERMALISE = [
    "steps.nera=0",
    "start=hot",
    "steps.therm=90",
    "steps.test=1",
    "save_gauge.every=1",
    "hmc.integrator=omf4",
    "dynamics.eps_hmc=0.35",
    "hmc.nleapfrog=20",
]
# The force is affordable only while it changes the coupling by well under a percent.
TRAIN = ["loss.charge_weight=1", "loss.rmse_weight=0", "learning_rate.lr_init=0.0001"]
# The shift has the rate that it has in U(1), and is not taken back when it lowers the acceptance.
SHIFT = [
    "network.patch=6",
    "optimizer.groups=[{match:shift,lr_scale:80}]",
    "optimizer.collapse_acceptance=0",
]
FORCES_IN_TRAINING, FORCES_IN_A_TURN = 110 * options.minutes, 200 * options.minutes


def experiment(folder: Path, *overrides: str):
    return get_experiment([*COMMON, *overrides, f"outdir='{folder}'"])


def summary(folder: Path) -> dict:
    return json.loads((folder / "summary.json").read_text())


def measure(root: Path) -> None:
    experiment(root / "start", *THERMALISE).run()
    start = f"start='{min(root.glob('start/hmc/gauge/*'))}'"
    runs = {"HMC": [start, "steps.nera=0", f"hmc.tune_seconds={1.5 * options.minutes}"]}
    experiment(root / "HMC", *runs["HMC"], "steps.test=2").run()

    # Untrained, both learned samplers are the tuned HMC, so they show what training adds.
    hmc = summary(root / "HMC")["samplers"]["hmc"]
    tuned, forces = hmc["settings"], hmc["force_evals"]
    runs["force"] = [
        start,
        *TRAIN,
        f"dynamics.integrator={tuned['integrator']}",
        f"dynamics.eps={tuned['eps']}",
        f"dynamics.nleapfrog={max(tuned['nleapfrog'] // 2, 1)}",
        f"steps.nepoch={max(round(FORCES_IN_TRAINING / forces), 1)}",
    ]
    runs["force and shift"] = [*runs["force"], *SHIFT]
    for name in ("force", "force and shift"):
        experiment(root / name, *runs[name]).train()

    # They take turns, so that a slow spell of the machine falls on all alike.
    draws, turn = 0, 0.0
    while not draws or time.monotonic() + turn / 2 < deadline:
        draws, began = draws + 2 * max(round(FORCES_IN_A_TURN / forces / 2), 1), time.monotonic()
        for name, overrides in runs.items():
            stage = "hmc" if name == "HMC" else "eval"
            experiment(root / name, *overrides, f"steps.test={draws}").evaluate(stage)
        turn = time.monotonic() - began


def report(root: Path) -> None:
    summaries = {name: summary(root / name) for name in ("HMC", "force", "force and shift")}
    samplers = [next(iter(found["samplers"].values())) for found in summaries.values()]
    hmc = samplers[0]
    rows = {"training (s)": [f"{found['train_seconds']:.0f}" for found in summaries.values()]}
    rows["measuring (s)"] = [f"{s['seconds']:.0f}" for s in samplers]
    keys = {"acceptance": "acc", "mean exp(-dH)": "exp_minus_dH", "plaquette": "plaqs"}
    keys |= {"Q²": "Q2", "t₀": "t0", "τ of Q": "tau_int_Q", "τ of E": "tau_int_E"}
    rows |= {label: [show(s[key]) for s in samplers] for label, key in keys.items()}
    for slow in "QE":
        key = f"ess_{slow}_per_second"
        rows[f"gain on {slow}"] = ["1", *(show(ratio(s[key], hmc[key])) for s in samplers[1:])]
    print("| |", " | ".join(summaries), "|\n" + "| --- " * 4 + "|")
    for label, cells in rows.items():
        print(f"| {label} |", " | ".join(cells), "|")
    print(f"\n{hmc['chains']} x {hmc['draws']} trajectories each, from", hmc["settings"])
    for name, found in summaries.items():
        for warning in found["warnings"]:
            print(f"{name}: {warning}")


with tempfile.TemporaryDirectory() as scratch:
    folder = (options.keep_in or Path(scratch)).absolute()
    with redirect_stdout(stderr):
        measure(folder)
    report(folder)
