"""`network=flow` against tuned HMC, and its values with trained and with random weights."""

import numpy as np

from l2hmc.analysis.estimate import show
from l2hmc.configs import get_experiment
from l2hmc.storage.checkpoint import Checkpoint
from l2hmc.storage.memory import keep_freed_memory

COMMON = "network=flow seed=1 threads=1 figures=false samplers=[eval,hmc] steps.nera=1 "
COMMON += "steps.extend_last_era=1 steps.nepoch=100 steps.therm=10 hmc.tune_seconds=4 "
SU3 = "experiment=su3 precision=float32 heatbath.thermalise=30 flow.time=1 dynamics.nchains=2 "
CASES = {
    "U(1), 8² at β = 4": ("dynamics.latvolume=8x8 beta=4 nchains=64 steps.test=800", "0.86353"),
    "SU(3), 4⁴ at β = 6": (SU3 + "nchains=8 steps.test=500", "0.59692(16)"),
}


def run(words, name, spread=0.0):
    experiment = get_experiment([*(COMMON + words).split(), f"outdir=outputs/learned-flow/{name}"])
    if spread:
        rng, weights = np.random.default_rng(0), experiment.simulation.learned
        arrays = {
            name: spread * rng.normal(size=a.shape) if name.startswith("params/") else a
            for name, a in weights.arrays().items()
        }
        weights.restore(Checkpoint({}, {}, arrays), with_optimizer=False)
    return experiment.run(), experiment.progress.stages["train"].seconds


def main():
    rows = ["theory | plaquette | with random weights | known | step size | training (s)"]
    rows[0] += " | judged on | gain over HMC | for each force"
    for number, (name, (words, known)) in enumerate(CASES.items()):
        summary, seconds = run(words, number)
        other = run(f"{words} steps.nera=0 samplers=[eval]", f"{number}-random", 0.1)[0]["samplers"]
        own = summary["samplers"]["eval"]
        gains = own["gain_over"]["hmc"]
        cells = [name, show(own["plaqs"]), show(other["eval"]["plaqs"]), known]
        cells += [own["settings"]["step_size"], f"{seconds:.0f}", summary["compared_on"]]
        rows.append(
            " | ".join(
                map(str, [*cells, *(show(gains[k]) for k in ("per_second", "per_force_eval"))])
            )
        )
    print(*(f"| {row} |" for row in [rows[0], " | ".join(["---"] * 9), *rows[1:]]), sep="\n")


if __name__ == "__main__":
    keep_freed_memory()
    main()
