"""Quarks against other codes' values. Name some cases, or it runs all. It resumes its runs."""

import math
import sys
from pathlib import Path

from l2hmc.analysis.estimate import estimate, show
from runs import run

FOLDER = Path(__file__).parents[1] / "outputs" / "quarks"
SMALL = "experiment=qcd dynamics.latvolume=4x4x4x4 observables=[] flow.time=0 nchains=4"
SMALL += " steps.test=500 hmc.tune_seconds=10"
# The settings, and each known value with its error. A list has one for each valence kappa.
CASES = {
    "qcd": ("experiment=qcd", {"plaqs": (0.5661, 5e-4)}),
    "wilson4": (f"{SMALL} quarks.kappa=0.15", {"plaqs": (0.57285, 56e-5)}),
    "clover4": (f"{SMALL} quarks.kappa=0.138 quarks.csw=1.76", {"plaqs": (0.5905, 3e-4)}),
    "schwinger": (
        "beta=2 quarks.kappa=0.276 observables=[mesons] mesons.sources=2 nchains=32 steps.test=600",
        {"Q2": (0.9920, 1e-3), "condensate": (1.50918, 9e-5)},
    ),
    "quenched": (
        "experiment=ensemble beta=5.7 dynamics.latvolume=24x12x12x12 precision=float32 "
        "save_gauge.every=0 flow.time=0 heatbath.overrelax=4 heatbath.updates=6 steps.test=60 "
        "observables=[mesons] mesons.kappa=[0.16,0.165] mesons.sources=2",
        {"pion_mass": [(0.6897, 18e-4), (0.4584, 21e-4)]},
    ),
}


def settings(name: str) -> list[str]:
    return [*CASES[name][0].split(), "seed=1", "threads=1"]


if __name__ == "__main__":
    print("| case | quantity | l2hmc | known | deviation | seconds |\n" + "| --- " * 6 + "|")
    for name in sys.argv[1:] or CASES:
        (sampler,) = run(*settings(name), keep_in=str(FOLDER / name))["samplers"].values()
        for key, known in CASES[name][1].items():
            many = isinstance(known, list)
            pairs = zip(sampler[key], known, strict=True) if many else [(sampler[key], known)]
            for found, (mean, error) in pairs:
                pull = (found["mean"] - mean) / math.hypot(found["error"], error)
                cells = f"{show(found)} | {show(estimate(mean, error))} | {pull:.1f}"
                print(f"| {name} | {key} | {cells} | {sampler['seconds']:.0f} |", flush=True)
