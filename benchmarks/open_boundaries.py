"""Open boundaries beside periodic ones: the cost of a step, and that of the susceptibility.

`steps` times the same work with both, in turns. `u1` and `su3` give the seconds that each sampler
needs for an error of 10% on the susceptibility, at a coupling where the charge freezes.
"""

import argparse
import time
from functools import partial

import numpy as np

from l2hmc.analysis.estimate import estimate, show
from l2hmc.configs import get_experiment
from l2hmc.groups import GROUPS
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.observables.standard import built_in
from l2hmc.ops.numpy import NumpyOps
from l2hmc.quarks.layout import Layout
from l2hmc.quarks.operator import Couplings, Dirac, Preconditioned
from l2hmc.samplers import State
from l2hmc.samplers.heatbath.transitions import HeatBath
from l2hmc.samplers.hmc.transition import HmcSettings, MolecularDynamics
from l2hmc.storage.memory import keep_freed_memory

TURNS, GOAL = 15, 0.1
LATTICES = [("SU3", (16, 8, 8, 8), "float64", 1), ("SU3", (16, 8, 8, 8), "float32", 1)]
LATTICES += [("U1", (32, 32), "float32", 64)]
U1 = "beta=7 nchains=64 steps.test=4000 "
SU3 = "experiment=ensemble action=dbw2 beta=1.0 precision=float32 nchains=1 save_gauge.every=0 "
SU3 += "flow.time=2 flow.step=0.15 "
OPEN = "dynamics.boundary=open "
RUNS = {
    "u1": {
        "periodic, 16x16": U1
        + "load=u1-tiled-beta6 steps.nera=0 samplers=[eval,hmc,winding,heatbath]",
        "open, 48x16": U1 + OPEN + "dynamics.latvolume=48x16 samplers=[hmc,heatbath]",
    },
    "su3": {
        "periodic, 10⁴": SU3 + "dynamics.latvolume=10x10x10x10 network=bias samplers=[eval] "
        "steps.nera=1 steps.nepoch=1500 steps.test=300",
        "open, 24 x 10³": SU3 + OPEN + "dynamics.latvolume=24x10x10x10 heatbath.overrelax=4 "
        "heatbath.updates=8 steps.test=600",
    },
}


def works(group, shape, dtype, chains, is_open):
    lattice = Lattice(NumpyOps(), GROUPS[group], shape, dtype, is_open=is_open)
    action, noise = plaquette_action(lattice), Noise(lattice, False, (0,))
    state = State(noise.links("hot", 6.0, chains), {})
    hmc = MolecularDynamics(action, 0.0).hmc(HmcSettings("omf2", 0.1, 20))
    found = {
        "heat bath": partial(HeatBath(Sweeps(action), 4, 4).step, state, 6.0, noise),
        "HMC": partial(hmc.step, state, 6.0, noise),
        "measuring": partial(built_in(lattice, np.linspace(0, 1, 11)).measure, state.x),
    }
    found["a draw of HMC"] = lambda: [found[name]() for name in ("HMC", "measuring")]
    if dtype == "float64":
        layout = Layout(lattice)
        psi = layout.half(layout.from_numpy(np.ones((1, 1, *shape, *layout.spinor_shape))), 0)

        def quarks():
            matrix, image = Preconditioned(Dirac(layout, state.x, Couplings(0.12, 1.5))), psi
            for _ in range(50):
                image = matrix(image)

        found["50 clover operators"] = quarks
    return found


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def steps():
    print("| group | precision | work | open / periodic |\n" + "| --- " * 4 + "|")
    for case in LATTICES:
        periodic, opened = (works(*case, is_open) for is_open in (False, True))
        for name in periodic:
            ratios = [seconds(opened[name]) / seconds(periodic[name]) for _ in range(TURNS + 1)][1:]
            ratio = estimate(np.mean(ratios), np.std(ratios, ddof=1) / TURNS**0.5)
            print(f"| {GROUPS[case[0]].title} | {case[2]} | {name} | {show(ratio)} |")


def susceptibility(case):
    rows = ["lattice | sampler | χ | seconds | seconds for 10%", " | ".join(["---"] * 5)]
    for number, (name, words) in enumerate(RUNS[case].items()):
        common = f" seed=1 threads=1 figures=false outdir=outputs/boundaries/{case}-{number}"
        experiment = get_experiment((words + common).split())
        volume = np.prod(experiment.config.dynamics.latvolume)
        for own in experiment.run()["samplers"].values():
            square = own.get("Q2_unrounded", own["Q2"])
            whole = square and estimate(square["mean"] / volume, square["error"] / volume)
            chi = own.get("chi_top_slices", whole)
            cost = "frozen"
            if chi:
                needed = own["seconds"] * (chi["error"] / chi["mean"] / GOAL) ** 2
                # A variance is as uncertain as its tau_int, and as the square of the mean.
                tau = own["tau_int_Q"] or {"mean": 1, "error": 1}
                doubt = np.hypot(tau["error"] / tau["mean"], 2 * chi["error"] / chi["mean"])
                cost = show(estimate(needed, needed * doubt))
            rows.append(f"{name} | {own['label']} | {show(chi)} | {own['seconds']:.0f} | {cost}")
    print(*(f"| {row} |" for row in rows), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["steps", *RUNS])
    case = parser.parse_args().case
    keep_freed_memory()
    steps() if case == "steps" else susceptibility(case)
