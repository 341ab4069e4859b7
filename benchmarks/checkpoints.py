"""Measures the samplers of checkpoints/ (all, or those named). It first trains one that is missing.

Weights that were released never change.
"""

import sys
import tempfile
from pathlib import Path

from l2hmc.analysis.estimate import show
from runs import run, write_weights

COMMANDS = {
    "u1-tiled-beta6": "seed=1 steps.nepoch=600",
    "u1-tiled-beta7": "seed=1 steps.nepoch=600 beta=7",
    "u1-16x16-beta6": "seed=1 steps.nepoch=600 network.sweeps=0",
    "u1-16x16-beta7": "seed=1 steps.nepoch=600 network.sweeps=0 beta=7",
    "su3-4x4x4x4-beta6": "seed=1 experiment=su3",
    "su3-dbw2-8x8x8x8-beta0.95": "seed=1 experiment=su3_topology",
}
COLUMNS = [
    "name",
    "plaquette",
    "Q²",
    "forces",
    "τ",
    "τ of HMC",
    "gain over HMC",
    "over HMC + winding",
]

print("|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|")
for name in sys.argv[1:] or COMMANDS:
    with tempfile.TemporaryDirectory() as folder:
        target = Path(__file__).parents[1] / "checkpoints" / f"{name}.h5"
        if not target.exists():
            run(*COMMANDS[name].split(), "steps.test=0", keep_in=folder)
            write_weights(folder, target)
    summary = run(*COMMANDS[name].split(), f"load={name}", "steps.nera=0")

    learned, hmc = summary["samplers"]["eval"], summary["samplers"]["hmc"]
    tau, gains = f"tau_int_{summary['compared_on']}", learned["gain_over"]
    cells = [name, show(learned["plaqs"]), show(learned["Q2"])]
    cells += [str(learned["force_evals"]), show(learned[tau]), show(hmc[tau])]
    cells += [show(gains.get(other, {}).get("per_second")) for other in ("hmc", "winding")]
    print("|", " | ".join(cells), "|", *summary["warnings"], flush=True)
