"""The default run with 8 seeds and some variants, each with empty caches.

Give the settings of some runs, or none for all.
"""

import os
import sys
import tempfile
from collections import defaultdict

import numpy as np

from l2hmc.analysis.estimate import estimate, show
from runs import run

COLUMNS = ["run", "plaquette", "Q²", "τ learned", "τ HMC", "gain over HMC", "hops"]
COLUMNS += ["gain over HMC + winding", "training (s)", "in all (s)", "GB"]
SEEDS = [f"seed={seed}" for seed in range(1, 9)]
VARIANTS = ["framework=tensorflow", "beta=3"]
VARIANTS += [
    "load=u1-tiled-beta6 steps.nera=0 dynamics.latvolume=[64,64] nchains=32 steps.test=2500"
]

repeated = defaultdict(list)
print("|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|")
for settings in sys.argv[1:] or SEEDS + [f"seed=1 {variant}" for variant in VARIANTS]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["L2HMC_CACHE"] = cache
        summary = run(*settings.split())
    learned, hmc, winding = (summary["samplers"][name] for name in ("eval", "hmc", "winding"))
    over = {name: learned["gain_over"][name]["per_second"] for name in ("hmc", "winding")}
    estimates = [learned["plaqs"], learned["Q2"], learned["tau_int_Q"], hmc["tau_int_Q"]]
    cells = [f"`{settings}`", *map(show, [*estimates, over["hmc"]])]
    cells += [str(winding["settings"]["hops"]), show(over["winding"])]
    cells += [f"{summary[key]:.0f}" for key in ("train_seconds", "wall_seconds")]
    print("|", " | ".join(cells), f"| {summary['peak_gb']:.1f} |", *summary["warnings"], flush=True)
    figures = {
        "gain over HMC": over["hmc"],
        "gain over HMC + winding": over["winding"],
        "gain over HMC for each force": learned["gain_over"]["hmc"]["per_force_eval"],
        "τ learned": learned["tau_int_Q"],
    }
    for name, figure in figures.items() if settings in SEEDS else ():
        repeated[name].append([figure["mean"], figure["error"]])

print("\n| over the seeds | mean | scatter | stated error |\n" + "| --- " * 4 + "|")
for name, found in repeated.items():
    if len(found) > 1:
        means, errors = np.transpose(found)
        scatter, stated = means.std(ddof=1), np.sqrt(np.mean(errors**2))
        mean = show(estimate(means.mean(), scatter / np.sqrt(len(means))))
        print(f"| {name} | {mean} | {scatter:.3g} | {stated:.3g} |")
