"""The default run for three seeds and in TensorFlow, each with an empty compilation cache."""

import os
import tempfile

from l2hmc.analysis.estimate import show
from runs import run

COLUMNS = ["run", "plaquette", "Q²", "τ learned", "τ HMC", "gain a second", "training (s)"]
COLUMNS += ["in all (s)", "GB"]

print("|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|")
for framework, seed in [("pytorch", 1), ("pytorch", 2), ("pytorch", 3), ("tensorflow", 1)]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        summary = run(f"framework={framework}", f"seed={seed}")
    learned, hmc = summary["samplers"]["eval"], summary["samplers"]["hmc"]
    estimates = [learned["plaqs"], learned["Q2"], learned["tau_int_Q"], hmc["tau_int_Q"]]
    cells = [f"{framework}, seed {seed}", *map(show, [*estimates, summary["gain"]["per_second"]])]
    cells += [f"{summary[key]:.0f}" for key in ("train_seconds", "wall_seconds")]
    print("|", " | ".join(cells), f"| {summary['peak_gb']:.1f} |", *summary["warnings"], flush=True)
