"""The cost of SU(N) for each link of 8^4, in float64 on one thread.

The unit h is a link of the SU(3) sweep. All cases take turns, and each ratio is the mean over the
turns. With --first-use it prints the compilation time and the memory of whole runs instead.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

from l2hmc.analysis.estimate import estimate, show
from l2hmc.groups import GROUPS
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.lattice.terms import GaugeTerm
from l2hmc.lattice.wilson_flow import flow_step
from l2hmc.ops.numpy import NumpyOps
from l2hmc.samplers import Noise
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.levels import Level
from l2hmc.storage.memory import keep_freed_memory
from runs import run

EXTENT, TURNS, STEPS = 8, 15, 10
COLOURS = range(2, 9)


def timers(colours: int) -> list[Callable[[], float]]:
    """For a sweep, an HMC step and a step of the flow: the ns per link."""
    lattice = Lattice(NumpyOps(), group := GROUPS[f"SU{colours}"], (EXTENT,) * 4)
    beta, action = group.matching_beta(6.0, GROUPS["SU3"], True), plaquette_action(lattice)
    noise, sweeps, update = Noise(lattice, False, (0,)), Sweeps(action), [True, *[False] * 4]
    key, v = noise.key_field("sweep", 1), noise.momenta(1)
    x = sweeps.run(noise.links("cold", beta, 1), beta, update * 5, key)
    level = Level([GaugeTerm(action, beta)], INTEGRATORS["leapfrog"], STEPS)

    def timer(work: Callable[[], object], count: int) -> Callable[[], float]:
        def measure() -> float:
            started = time.perf_counter()
            work()
            return 1e9 * (time.perf_counter() - started) / (count * 4 * EXTENT**4)

        work()
        return measure

    return [
        timer(lambda: sweeps.run(x, beta, update * 2, key), 10),
        timer(lambda: level.integrate(lattice, x, v, 0.2), STEPS + 1),
        timer(lambda: flow_step(lattice, flow_step(lattice, x, 0.1), 0.1), 2),
    ]


def speeds() -> None:
    keep_freed_memory()
    cases = [timers(colours) for colours in COLOURS]
    # [turn, work, colours]
    times = np.array([[[case[n]() for case in cases] for n in range(3)] for _ in range(TURNS)])
    ratios = times / times[..., [COLOURS.index(3)]]
    ratios[:, 1:] /= (np.array(COLOURS) / 3) ** 3
    print("| group | sweep, ns | in h | HMC step, ns | over N³ | flow step, ns | over N³ |")
    print("| --- " * 7 + "|")
    for n, colours in enumerate(COLOURS):
        cells = [f"SU({colours})"]
        for own, ratio in zip(times[..., n].T, ratios[..., n].T, strict=True):
            found = estimate(ratio.mean(), ratio.std(ddof=1) / TURNS**0.5)
            cells += [f"{np.median(own):.0f}", "1" if colours == 3 else show(found)]
        print("|", " | ".join(cells), "|")


def first_use() -> None:
    brief = ["seed=1", "steps.test=2", "steps.therm=0", "flow.time=0.2", "figures=false"]
    sweeps = [*brief, "heatbath.thermalise=1", "heatbath.overrelax=1", "heatbath.updates=1"]
    every = [*sweeps, "experiment=su3", "dynamics.group=SU8", "samplers=[eval,hmc,heatbath]"]
    every += ["steps.nepoch=1", "nchains=1", "dynamics.nchains=1", "dynamics.eps_hmc=0.05"]
    every += ["hmc.integrator=omf2", "hmc.nleapfrog=2"]
    with tempfile.TemporaryDirectory() as os.environ["L2HMC_CACHE"]:
        first, second = (run(*every)["wall_seconds"] for _ in range(2))
    del os.environ["L2HMC_CACHE"]
    print(f"SU(8), with training, HMC and the heat bath: {first:.1f} s, and then {second:.1f} s\n")
    print("| heat bath | links, MB | peak, MB | copies beyond 300 MB |\n" + "| --- " * 4 + "|")
    for colours, extent, start in (
        (2, 24, "hot"),
        (4, 16, "cold"),
        (8, 8, "cold"),
        (8, 14, "cold"),
    ):
        theory = [
            f"dynamics.group=SU{colours}",
            f"dynamics.latvolume={'x'.join([str(extent)] * 4)}",
        ]
        found = run("experiment=ensemble", *sweeps, *theory, f"start={start}")
        links, peak = 64 * colours**2 * extent**4 / 1e6, 1e3 * found["peak_gb"]
        cells = f"{links:.0f} | {peak:.0f} | {max(peak - 300, 0) / links:.1f}"
        print(f"| SU({colours}), {extent}⁴, {start} | {cells} |", flush=True)


if __name__ == "__main__":
    first_use() if "--first-use" in sys.argv else speeds()
