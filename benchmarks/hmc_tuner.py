"""The settings that the HMC tuner picks with 8 seeds, against the best of a measured grid.

Give the names of some cases, or none for all. The autocorrelations are kept in outputs/, so a
stopped run goes on. The settings are timed afresh, in turns, on one thread.
"""

import json
import math
import sys
import time
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import numpy as np

from l2hmc.analysis.estimate import estimate, ratio, show
from l2hmc.build.theory import exact_values
from l2hmc.configs import get_experiment
from l2hmc.samplers import State
from l2hmc.samplers.hmc.transition import HmcSettings
from l2hmc.storage.memory import keep_freed_memory

SEEDS, TURNS = range(1, 9), 30
U1_STEPS = {"leapfrog": (0.2, 0.245), "omf2": (0.42, 0.48, 0.54, 0.6), "omf4": (0.95, 1.05)}
SU3_STEPS = {"leapfrog": (0.14,), "omf2": (0.28, 0.35), "omf4": (0.45, 0.55)}


def grid(steps: dict, lengths: tuple, unit: float = 1.0) -> list[HmcSettings]:
    return [
        HmcSettings(name, unit * eps, round(length / (unit * eps)))
        for name in steps
        for eps, length in product(steps[name], lengths)
    ]


# The overrides, the grid, and the molecular-dynamics time of each point's run.
CASES = {
    "beta=4": ("beta=4", grid(U1_STEPS, (4, 8, 16, 32), 4**-0.5), 4000),
    "beta=6": ("beta=6", grid(U1_STEPS, (8, 16, 32, 64), 6**-0.5), 10_000),
    "beta=7": ("beta=7", grid(U1_STEPS, (16, 32, 64), 7**-0.5), 40_000),
    "su3": ("experiment=su3", grid(SU3_STEPS, (3, 5, 8)), 1500),
}


class Case:
    def __init__(self, overrides: str) -> None:
        self._overrides = [overrides, "steps.nera=0", "threads=1"]
        self.simulation = run = get_experiment([*self._overrides, "seed=0"]).simulation
        self._beta, self._chains, self._steps = run.config.beta, run.config.eval_chains, 0
        self._state = State(run.starts.settled(self._beta, self._chains, run.noise), {})

    def pick(self, seed: int) -> list:
        samplers, notes = get_experiment([*self._overrides, f"seed={seed}"]).samplers, {}
        samplers.prepare("hmc", self._beta, self._chains, notes)
        return [notes["settings"][key] for key in HmcSettings._fields]

    def series(self, settings: HmcSettings, draws: int) -> np.ndarray:
        """The slow observable, as [draw, chain]."""
        run, found = self.simulation, []
        hmc = run.dynamics.hmc(settings)
        for _ in range(draws):
            self._steps += 1
            self._state, _ = hmc.step(self._state, self._beta, run.noise.at(self._steps))
            values = run.measurer.measure(self._state.x)
            found.append(values.get("E", values["intQ"]))
        return np.array(found, np.float64)

    def tau(self, settings: HmcSettings, length: float) -> dict:
        """For E it sums three autocorrelations, and for Q it follows their exponential decay.

        That decay is taken over a time of 64, in which the charge forgets a brief crossing.
        """
        each = settings.eps * settings.nleapfrog
        series = self.series(settings, round(length / each) + 10)[10:]
        if exact := exact_values(self.simulation.config, self._beta):
            lag = math.ceil((64 if self._beta > 5 else 16) / each)
            jumps = ((series[lag:] - series[:-lag]) ** 2).mean(0) / (2 * exact["Q2"])
            left_out = (jumps.sum() - jumps) / (self._chains - 1)
            taus = 0.5 / np.tanh(-np.log1p(-left_out) / lag / 2)
        else:
            series -= series.mean()
            sums = np.array([(series[k:] * series[: len(series) - k]).mean(0) for k in range(4)])
            left_out = sums.sum(1, keepdims=True) - sums
            taus = left_out.sum(0) / left_out[0] - 0.5
        return estimate(taus.mean(), taus.std() * math.sqrt(self._chains - 1))

    def seconds(self, points: list[HmcSettings]) -> list[dict]:
        """Of a draw. The first turn only warms up, and a drift that all points share is removed."""
        times = np.zeros((TURNS + 1, len(points)))
        for turn, (number, settings) in product(range(TURNS + 1), enumerate(points)):
            started = time.perf_counter()
            self.series(settings, 3)
            times[turn, number] = (time.perf_counter() - started) / 3
        times = times[1:] * times[1:].mean() / times[1:].mean(1, keepdims=True)
        errors = times.std(0, ddof=1) / math.sqrt(TURNS)
        return list(map(estimate, times.mean(0), errors))


def row(name: str) -> list[str]:
    overrides, points, length = CASES[name]
    case, path = Case(overrides), Path("outputs", f"hmc-tuner-{name}.json")
    path.parent.mkdir(exist_ok=True)
    kept = json.loads(path.read_text()) if path.exists() else {}

    def remembered(key: str, function, *arguments):
        if key not in kept:
            kept[key] = function(*arguments)
            path.write_text(json.dumps(kept))
        return kept[key]

    picks = [HmcSettings(*remembered(f"seed {seed}", case.pick, seed)) for seed in SEEDS]
    everything = list(dict.fromkeys(points + picks))
    taus = [remembered(str(settings), case.tau, settings, length) for settings in everything]
    rates = {
        settings: ratio(ratio(estimate(0.5, 0.0), seconds), tau)
        for settings, tau, seconds in zip(everything, taus, case.seconds(everything), strict=True)
    }
    for settings, rate in rates.items():
        print(name, *settings, show(rate), "picked" * picks.count(settings))
    best = max(points, key=lambda settings: rates[settings]["mean"])
    worst = min(picks, key=lambda settings: rates[settings]["mean"])
    mean = np.mean([rates[settings]["mean"] for settings in picks]) / rates[best]["mean"]
    shown = [f"`{s.integrator}`, {s.nleapfrog} of {s.eps:.3g}" for s in (best, worst)]
    least = show(ratio(rates[worst], rates[best]))
    return [f"`{overrides}`", str(len(points)), *shown, least, f"{mean:.2f}"]


keep_freed_memory()
print("| case | points | the grid's best | the worst pick | its ratio to the best | mean ratio |")
print("| --- " * 6 + "|")
for name in sys.argv[1:] or CASES:
    with redirect_stdout(sys.stderr):
        cells = row(name)
    print("|", " | ".join(cells), "|", flush=True)
