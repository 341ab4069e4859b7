"""SU(3) on a lattice that holds topology: the learned force and the shift, against tuned HMC."""

from l2hmc.analysis.estimate import ratio, show
from runs import run

SETTINGS = [
    "experiment=su3",
    "seed=1",
    "dynamics.latvolume=8x8x8x8",
    "nchains=2",
    "steps.test=1200",
]
SETTINGS += ["annealing_schedule.beta_init=5.8", "annealing_schedule.beta_final=5.8"]
SETTINGS += ["dynamics.nchains=2", "dynamics.nleapfrog=20", "dynamics.eps=0.06", "steps.nepoch=150"]
SETTINGS += ["loss.charge_weight=1", "steps.therm=100", "hmc.tune_seconds=40"]

force = run(*SETTINGS)
hmc = force["samplers"]["hmc"]
# The second run needs no HMC of its own.
shift = run(
    *SETTINGS,
    "network.patch=6",
    "hmc.integrator=leapfrog",
    "hmc.nleapfrog=1",
    "dynamics.eps_hmc=0.01",
    "steps.test=600",
)
COLUMNS = [
    "sampler",
    "forces",
    "acceptance",
    "plaquette",
    "Q²",
    "τ(Q)",
    "τ(E)",
    "gain in Q",
    "gain in E",
]

print("HMC:", hmc["settings"], "training:", force["train_seconds"], shift["train_seconds"])
print("|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|")
for name, sampler in {
    "HMC": hmc,
    "learned force": force["samplers"]["eval"],
    "and shift": shift["samplers"]["eval"],
}.items():
    estimates = [sampler[key] for key in ("acc", "plaqs", "Q2", "tau_int_Q", "tau_int_E")]
    for key in ("ess_Q_per_second", "ess_E_per_second"):
        estimates.append(None if sampler is hmc else ratio(sampler[key], hmc[key]))
    print("|", " | ".join([name, str(sampler["force_evals"]), *map(show, estimates)]), "|")
