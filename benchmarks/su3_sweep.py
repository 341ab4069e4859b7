"""The cost of an SU(3) sweep and of an HMC step on one chain, against the lattice and the threads.

All cases take turns, and each figure is the median of its turns. The last column is the most that
the machine allows: the speed-up of two unrelated jobs of one thread, run side by side.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import torch

from baseline import su3_ns_per_link
from l2hmc.configs import get_experiment
from l2hmc.samplers import State
from l2hmc.storage.memory import keep_freed_memory

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--yardstick", help="a script that prints another baseline's su3_8^4_1 as JSON")
options = parser.parse_args()

TURNS = 9
COMMON = ["experiment=ensemble", "seed=0", "heatbath.thermalise=3", "flow.time=0"]
COMMON += ["save_gauge.every=0"]
SAMPLERS = {
    "heatbath": "heatbath.overrelax=4 heatbath.updates=4",
    "hmc": "samplers=[hmc] hmc.integrator=omf4 dynamics.eps_hmc=0.2 hmc.nleapfrog=8 hmc.jitter=0",
}
ACTIONS = {"Wilson": "beta=6", "DBW2": "action=dbw2 beta=1"}
ROWS = [("heatbath", "Wilson", "float64"), ("heatbath", "Wilson", "float32")]
ROWS += [
    ("heatbath", "DBW2", "float32"),
    ("hmc", "Wilson", "float64"),
    ("hmc", "Wilson", "float32"),
]
COLUMNS = [(8, 1), (16, 1), (16, 2)]


def timer(name: str, action: str, precision: str, extent: int, threads: int) -> Callable[[], float]:
    """A function that makes two draws, and returns the ns per link of a sweep or an HMC step."""
    settings = f"{SAMPLERS[name]} {ACTIONS[action]} precision={precision} threads={threads}"
    volume = f"dynamics.latvolume={[extent] * 4}"
    experiment = get_experiment([*COMMON, *settings.split(), volume])
    simulation, beta, steps = experiment.simulation, experiment.config.beta, count()
    transition, own_threads = (
        experiment.samplers.prepare(name, beta, 1, {}),
        torch.get_num_threads(),
    )
    state = State(simulation.starts.links(beta, 1, simulation.noise), {})
    links = 2 * 4 * extent**4 * (transition.force_evals or transition.sweeps)

    def measure() -> float:
        torch.set_num_threads(own_threads)
        started = time.perf_counter()
        for _ in range(2):
            transition.step(state, beta, simulation.noise.at(next(steps)))
        return 1e9 * (time.perf_counter() - started) / links

    return measure


def side_by_side(measure: Callable[[], float]) -> float:
    with ThreadPoolExecutor(2) as pool:
        return max(pool.map(lambda _: measure(), range(2))) / 2


keep_freed_memory()
timers = {}
for row in ROWS:
    timers |= {(*row, *column): timer(*row, *column) for column in COLUMNS}
    timers[*row, "pair"] = partial(side_by_side, timers[*row, 16, 1])
timers["baseline"] = lambda: su3_ns_per_link((8,) * 4, 1)
turns = [{case: measure() for case, measure in timers.items()} for _ in range(TURNS)]
cost = {case: statistics.median(turn[case] for turn in turns) for case in timers}
baselines = {"baseline": cost["baseline"]}
if options.yardstick:
    printed = subprocess.check_output([sys.executable, options.yardstick])
    baselines["yardstick"] = json.loads(printed)["su3_8^4_1"]

header = [
    "sampler",
    "action",
    "precision",
    "8⁴, ns per link",
    *(f"over the {n}" for n in baselines),
]
header += ["16⁴ / 8⁴", "speed-up on 2 threads", "of 2 jobs"]
print("|", " | ".join(header), "|\n" + "| --- " * len(header) + "|")
for row in ROWS:
    small, large, shared = (cost[(*row, *column)] for column in COLUMNS)
    cells = [*row, f"{small:.0f}", *(f"{ns / small:.1f}" for ns in baselines.values())]
    ratios = (large / small, large / shared, large / cost[*row, "pair"])
    print("|", " | ".join([*cells, *(f"{ratio:.2f}" for ratio in ratios)]), "|")
print({name: round(ns) for name, ns in baselines.items()})
