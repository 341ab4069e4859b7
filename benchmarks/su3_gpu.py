"""The CUDA engine's time for each link, and the share of the GPU's memory bandwidth that it uses.

The share counts only the bytes that must move: each field that a kernel reads or writes, once.
It needs PyTorch, cuda-bindings, llvmlite and platformdirs: PYTHONPATH=src serves for l2hmc.
"""

import argparse
import time

import numpy as np

from l2hmc.groups import GROUPS
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.lumps import Lumps, Smearing, stout_steps
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.lattice.wilson_flow import flow_step
from l2hmc.ops.pytorch import TorchOps

STEPS, REPEATS = 50, 7
GROUP = GROUPS["SU3"]
LINK, MOMENTUM = GROUP.link_width, GROUP.algebra_width
# A force reads the link and adds to the momentum. A drift reads both, and writes the link.
STEP_NUMBERS = (LINK + 2 * MOMENTUM) + (2 * LINK + MOMENTUM)


def seconds(work):
    """The engine waits for the device. The first call compiles, and is not counted."""
    ends = []
    for _ in range(REPEATS + 1):
        work()
        ends.append(time.perf_counter())
    return np.diff(ends)


def cases(lattice):
    """The name of each, its work, the steps or sweeps in that, and the numbers a link in one."""
    ops, wilson, keys = lattice.ops, plaquette_action(lattice), lattice.key_field(1, np.arange(1))
    sweeps, rows = Sweeps(wilson), ops.asarray([0.02] * STEPS, lattice.dtype)
    v = lattice.draw_momenta(2, np.arange(1))
    x = lattice.links_from_numpy(lattice.starts["cold"](None, 0)[None])
    x = sweeps.run(x, 6.0, [True] * 10, keys)
    dbw2, lumps = plaquette_action(lattice, -1.4088), Lumps(lattice, Smearing(stout_steps(3), 0), 1)
    lumps.put(x)

    def trajectory(action, beta):
        return lattice.engine.trajectory(x, v, lattice.drifts(rows), action.kicks(-beta * rows))

    yield "HMC step", lambda: trajectory(wilson, 6), STEPS, STEP_NUMBERS
    yield "HMC step, DBW2", lambda: trajectory(dbw2, 1), STEPS, STEP_NUMBERS
    yield "stage of the flow", lambda: flow_step(lattice, x, 0.02), 3, STEP_NUMBERS
    yield "heat bath", lambda: sweeps.run(x, 6.0, [True] * STEPS, keys), STEPS, 2 * LINK
    yield "overrelaxation", lambda: sweeps.run(x, 6.0, [False] * STEPS, keys), STEPS, 2 * LINK
    yield "lump height", lumps.levels, 1, 3 * STEP_NUMBERS + LINK


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=32)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--precision", nargs="+", default=["float64", "float32"])
    options = parser.parse_args(arguments)
    ops, links = TorchOps(options.device), 4 * options.side**4
    print(f"{ops.device_name}, {options.side}^4\n")
    print("| work | precision | ns per link | of the bandwidth |\n| --- | --- | --- | --- |")
    for dtype in options.precision:
        lattice = Lattice(ops, GROUP, (options.side,) * 4, dtype, "cuda")
        for name, work, count, numbers in cases(lattice):
            times = seconds(work) / (count * links)
            mean, error = 1e9 * times.mean(), 1e9 * times.std(ddof=1) / np.sqrt(REPEATS)
            rate = numbers * np.dtype(dtype).itemsize / times.mean()
            share = rate / lattice.compiled.gpu.bandwidth
            print(f"| {name} | {dtype} | {mean:.3f} ± {error:.3f} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
