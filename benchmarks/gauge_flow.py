"""What measuring a gauge file of 16^4 costs, in units of the kernels of its flow.

All parts run on one thread and take turns. The flow reaches t0 at beta 6.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from l2hmc.analysis.estimate import estimate, show
from l2hmc.ensemble.measuring import Workers, links_of
from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.groups import GROUPS
from l2hmc.kernels.cpu import program
from l2hmc.lattice.wilson_flow import flow_step
from l2hmc.storage.memory import keep_freed_memory

STEPS, STEP, TURNS = 32, 0.1, 5
KEYS = {"flow.time": STEPS * STEP, "flow.step": STEP, "latvolume": None}
KEYS["observables"] = ["improved_charge", "plaquette_energy"]


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def flow_kernels(path):
    """Reads, verifies and flows the file, and returns the seconds of the flow's kernels."""
    links, execute, spent = links_of(read_gauge(path)), program.execute, []
    x = links.field()
    program.execute = lambda shares: spent.append(seconds(execute, shares))
    for _ in range(STEPS):
        x = flow_step(links.lattice, x, STEP)
    program.execute = execute
    return sum(spent)


def turn(path, workers):
    started, kernels = time.perf_counter(), flow_kernels(path)
    return kernels, time.perf_counter() - started, seconds(workers.measure, path)


def main():
    with tempfile.TemporaryDirectory() as folder:
        path, workers = Path(folder, "16.nersc"), Workers(KEYS, 1)
        write_gauge(path, GROUPS["SU3"].haar(np.random.default_rng(0), (4, *[16] * 4)))
        kernels, *others = np.transpose([turn(path, workers) for _ in range(TURNS + 1)][1:])
    print("| work | seconds | over the flow's kernels |\n| --- | --- | --- |")
    for name, own in zip(("read, verify and flow", "`analyse`"), others, strict=True):
        ratio = estimate(np.mean(own / kernels), np.std(own / kernels, ddof=1) / TURNS**0.5)
        print(f"| {name} | {np.median(own):.2f} | {show(ratio)} |")


if __name__ == "__main__":
    keep_freed_memory()
    main()
