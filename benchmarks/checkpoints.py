"""Trains the samplers of checkpoints/ afresh (all, or those named), and prints their figures."""

import sys
import tempfile
from pathlib import Path

from l2hmc.analysis.estimate import show
from runs import run, write_weights

COMMANDS = {
    "u1-16x16-beta6": "seed=1 steps.nepoch=600",
    "u1-16x16-beta7": "seed=1 steps.nepoch=600 steps.test=16000 annealing_schedule.beta_final=7",
    "su3-4x4x4x4-beta6": "seed=1 experiment=su3",
    "su3-dbw2-8x8x8x8-beta0.95": "seed=1 experiment=su3_topology",
}
COLUMNS = [
    "name",
    "training (s)",
    "plaquette",
    "Q²",
    "forces",
    "τ",
    "τ of HMC",
    "gain",
    "winding hop's gain",
]

print("|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|")
for name in sys.argv[1:] or COMMANDS:
    with tempfile.TemporaryDirectory() as folder:
        summary = run(*COMMANDS[name].split(), keep_in=folder)
        write_weights(folder, Path(__file__).parents[1] / "checkpoints" / f"{name}.h5")

    learned, hmc = summary["samplers"]["eval"], summary["samplers"]["hmc"]
    tau, winding = f"tau_int_{summary['compared_on']}", summary["winding"]
    cells = [name, f"{summary['train_seconds']:.0f}", show(learned["plaqs"]), show(learned["Q2"])]
    cells += [str(learned["force_evals"]), show(learned[tau]), show(hmc[tau])]
    cells += [show(summary["gain"]["per_second"]), show(winding and winding["gain"]["per_second"])]
    print("|", " | ".join(cells), "|", *summary["warnings"], flush=True)
