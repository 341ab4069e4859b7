"""The cost of quarks on one thread. Name `operator`, `trajectory` or `memory`, or it runs all.

The operator is the one that the solvers apply, with its sums: a hop onto the odd sites, and one
back. That is one hop and one clover term for each site. All cases take turns, and the unit
h is that of `sun_speed.py`.
"""

import sys
import time
from collections.abc import Callable

import numpy as np

from l2hmc.analysis.estimate import Estimate, estimate, ratio, show
from l2hmc.configs import get_experiment
from l2hmc.groups import GROUPS
from l2hmc.lattice.fields import Lattice
from l2hmc.ops.numpy import NumpyOps
from l2hmc.quarks.layout import EVEN, Layout
from l2hmc.quarks.operator import Couplings, Dirac, Preconditioned
from l2hmc.samplers import Noise, State
from l2hmc.storage.memory import keep_freed_memory
from quark_physics import FOLDER, settings
from runs import run
from sun_speed import timers

TURNS = 15
CASES = [
    (extent, csw, dtype, sources)
    for extent in (8, 16)
    for csw, dtype, sources in (
        (1.0, "float32", 1),
        (1.0, "float32", 2),
        (1.0, "float64", 1),
        (0.0, "float32", 1),
    )
]


def timer(extent: int, csw: float, dtype: str, sources: int) -> Callable[[], float]:
    """It returns the ns for each site and source."""
    lattice = Lattice(NumpyOps(), GROUPS["SU3"], (extent,) * 4)
    layout, x = Layout(lattice), Noise(lattice, False, (0,)).links("hot", 0.0, 1)
    dirac, shape = Dirac(layout, x, Couplings(0.13, csw)), (1, sources, *lattice.shape, 4, 3)
    psi = layout.half(layout.from_numpy(np.random.default_rng(0).normal(size=shape)), EVEN)
    dirac, psi = (dirac.single, layout.to_single(psi)) if dtype == "float32" else (dirac, psi)
    steps = Preconditioned(dirac).steps("psi", "out", "psi", sources)
    iteration = dirac.layout.iteration(
        steps, dirac.fields | {"psi": dirac.layout.lattice.aligned(psi)}
    )
    count = 4 * 16**4 // extent**4

    def measure() -> float:
        iteration.run(2)
        started = time.perf_counter()
        iteration.run(count)
        return 1e9 * (time.perf_counter() - started) / (count * sources * extent**4)

    return measure


def mean_of(values: np.ndarray) -> Estimate | None:
    return estimate(np.mean(values), np.std(values, ddof=1) / len(values) ** 0.5)


def operator() -> None:
    cases = [timers(3)[0], *(timer(*case) for case in CASES)]
    unit, *times = np.transpose([[case() for case in cases] for _ in range(TURNS)])
    print(f"h = {np.median(unit):.0f} ns\n")
    print("| lattice | operator | precision | sources | ns a site | in h |\n" + "| --- " * 6 + "|")
    for (extent, csw, dtype, sources), own in zip(CASES, times, strict=True):
        cells = f"{'clover' if csw else 'Wilson'} | {dtype} | {sources} | {np.median(own):.0f}"
        print(f"| {extent}⁴ | {cells} | {show(mean_of(own / unit))} |")


def trajectory() -> None:
    """A tuned run gives the acceptance, and then goes on beside the sweeps."""
    brief = ["observables=[]", "flow.time=0", "steps.therm=40", "steps.test=60", "figures=false"]
    experiment = get_experiment([*settings("qcd"), *brief, f"outdir={FOLDER / 'timed'}"])
    found, simulation = experiment.run()["samplers"]["hmc"], experiment.simulation
    notes, beta = experiment.progress.stages["hmc"].notes, experiment.config.beta
    hmc, sweep, sweeps = experiment.samplers.prepare("hmc", beta, 1, notes), timers(3)[0], []
    state = State(
        simulation.lattice.links_from_numpy(experiment.progress.chains["hmc"]["chains"]), {}
    )
    for turn in range(TURNS + 1):
        started = time.perf_counter()
        state, _ = hmc.step(state, beta, simulation.noise.at("timing", turn))
        sweeps.append(1e9 * (time.perf_counter() - started) / (sweep() * 4 * 8**4))
    cost = ratio(mean_of(np.array(sweeps[1:])), found["acc"], 1 / found["settings"]["length"])
    print(f"An accepted unit of trajectory length costs {show(cost)} sweeps of the heat bath.")


def memory() -> None:
    brief = "experiment=qcd seed=1 start=hot flow.time=0 figures=false steps.therm=0 steps.test=2 "
    brief += "quarks.kappa=0.11 hmc.integrator=force_gradient hmc.nleapfrog=1 dynamics.eps_hmc=0.1 "
    brief += "hmc.masses=[0.2] hmc.inner_steps=[1,1] hmc.solver=bicgstab hmc.tolerance=1e-5 "
    brief += "hmc.action_tolerance=1e-8 hmc.twist=0 heatbath.thermalise=1"
    for csw in (0, 1.5):
        words = [*brief.split(), f"quarks.csw={csw}"]
        small, large = (run(*words, f"dynamics.latvolume={[n] * 4}")["peak_gb"] for n in (4, 16))
        print(f"c_sw = {csw}, with mesons: {1e6 * (large - small) / (16**4 - 4**4):.1f} kB a site")


if __name__ == "__main__":
    keep_freed_memory()
    for part in (operator, trajectory, memory):
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
