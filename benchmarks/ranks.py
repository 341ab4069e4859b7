"""The speed-up of two ranks of one thread over one, on the same chains in all."""

import sys
from functools import cache
from pathlib import Path

from runs import run

BIN = Path(sys.executable).parent
MPI = [BIN / "mpiexec", "-n", "2", sys.executable]
TORCHRUN = [BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
COMMON = "seed=0 threads=1 compare_winding=false steps.nera=1 steps.extend_last_era=1 steps.therm=2"
COMMON += " hmc.integrator=omf2 hmc.nleapfrog=10 dynamics.eps_hmc=0.1"
# Settings, and the chains of training.
CASES = {
    "U(1) 16x16": ("nchains=4096 steps.nepoch=50 steps.test=80", 4096),
    "SU(3) 4^4": ("experiment=su3 nchains=64 steps.nepoch=16 steps.test=16", 64),
}
ROWS = [("U(1) 16x16", "pytorch", backend) for backend in ("mpi", "DDP", "horovod", "deepspeed")]
ROWS += [("U(1) 16x16", "tensorflow", "mpi"), ("SU(3) 4^4", "pytorch", "mpi")]


@cache
def seconds(case: str, framework: str, backend: str | None = None) -> list[float]:
    settings, chains = CASES[case]
    words = f"{COMMON} {settings} framework={framework}".split()
    if backend:
        launcher = MPI if backend in ("mpi", "horovod") else TORCHRUN
        found = run(
            *words, f"dynamics.nchains={chains // 2}", f"backend={backend}", launcher=launcher
        )
    else:
        found = run(*words, f"dynamics.nchains={chains}")
    return [found["progress"]["stages"][name]["seconds"] for name in ("train", "eval", "hmc")]


print("| case | framework | backend | training | learned | HMC |\n" + "| --- " * 6 + "|")
for row in ROWS:
    ratios = (one / two for one, two in zip(seconds(*row[:2]), seconds(*row), strict=True))
    print("|", " | ".join([*row, *(f"{ratio:.2f}" for ratio in ratios)]), "|", flush=True)
