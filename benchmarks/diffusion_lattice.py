"""The acceptance of the diffusion move on U(1), against the volume and beta."""

from l2hmc.analysis.estimate import show
from l2hmc.analysis.gamma import gamma_method
from l2hmc.configs import get_experiment

SIDES, BETAS = (2, 4, 6, 8, 12, 16), (1, 2, 4, 6)
SETTINGS = [
    "seed=1",
    "compile=false",
    "threads=1",
    "steps.nera=0",
    "steps.therm=0",
    "steps.print=9999",
]
SETTINGS += ["diffusion.moves=1", "hmc.integrator=omf2", "hmc.nleapfrog=5", "dynamics.eps_hmc=0.15"]

table = ["| lattice | " + " | ".join(f"β = {beta}" for beta in BETAS) + " |", "| --- " * 5 + "|"]
for side in SIDES:
    experiment = get_experiment([*SETTINGS, f"dynamics.latvolume={side}x{side}"])
    runs = (experiment.evaluate("hmc", beta, nchains=64, eval_steps=60) for beta in BETAS)
    chances = (history["diffusion_acc"] for history in runs)
    cells = [show(gamma_method(a).mean) if a.mean() > 1e-3 else "< 0.001" for a in chances]
    table.append(f"| {side}x{side} | " + " | ".join(cells) + " |")
print("\n".join(table))
