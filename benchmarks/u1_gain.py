"""The default run and some variants, each with an empty compilation cache."""

import os
import tempfile

from l2hmc.analysis.estimate import show
from runs import run

COLUMNS = ["run", "plaquette", "Q²", "τ learned", "τ HMC", "gain", "winding hop's gain"]
COLUMNS += ["training (s)", "in all (s)", "GB"]
RUNS = ["seed=1", "seed=2", "seed=3", "seed=1 framework=tensorflow", "seed=1 experiment=force_only"]

print("|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|")
for settings in RUNS:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        summary = run(*settings.split())
    learned, hmc = summary["samplers"]["eval"], summary["samplers"]["hmc"]
    estimates = [learned["plaqs"], learned["Q2"], learned["tau_int_Q"], hmc["tau_int_Q"]]
    estimates += [summary["gain"]["per_second"], summary["winding"]["gain"]["per_second"]]
    cells = [f"`{settings}`", *map(show, estimates)]
    cells += [f"{summary[key]:.0f}" for key in ("train_seconds", "wall_seconds")]
    print("|", " | ".join(cells), f"| {summary['peak_gb']:.1f} |", *summary["warnings"], flush=True)
