"""Two ranks of one thread against one, on the same chains in all."""

import sys
from pathlib import Path

from runs import run

BIN = Path(sys.executable).parent
MPI = [BIN / "mpiexec", "-n", "2", sys.executable]
TORCHRUN = [BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
COMMON = [
    "seed=0",
    "compare_winding=false",
    "threads=1",
    "steps.nera=1",
    "steps.extend_last_era=1",
    "steps.therm=2",
]
COMMON += [
    "hmc.integrator=omf2",
    "hmc.nleapfrog=20",
    "dynamics.eps_hmc=0.1",
    "dynamics.nleapfrog=12",
]
# Settings, and the chains of training.
CASES = {
    "U(1) 16x16": (["nchains=1024", "steps.nepoch=100", "steps.test=200"], 1024),
    "SU(3) 4^4": (["experiment=su3", "nchains=32", "steps.nepoch=12", "steps.test=30"], 32),
}
PAIRINGS = [("pytorch", name) for name in ("mpi", "DDP", "horovod", "deepspeed")]
PAIRINGS += [("tensorflow", "mpi"), ("tensorflow", "horovod")]


def seconds(*settings, **options):
    stages = run(*COMMON, *settings, **options)["progress"]["stages"]
    return [stages[name]["seconds"] for name in ("train", "eval", "hmc")]


print("| case | framework | backend | train | learned | HMC |\n" + "| --- " * 6 + "|")
for name, (case, chains) in CASES.items():
    for framework, backend in PAIRINGS:
        if "SU" in name and backend != "mpi":
            continue
        settings = [*case, f"framework={framework}"]
        one = seconds(*settings, f"dynamics.nchains={chains}")
        launcher = MPI if backend in ("mpi", "horovod") else TORCHRUN
        two = seconds(
            *settings, f"dynamics.nchains={chains // 2}", f"backend={backend}", launcher=launcher
        )
        cells = [name, framework, backend, *(f"{a / b:.2f}" for a, b in zip(one, two, strict=True))]
        print("|", " | ".join(cells), "|", flush=True)
