"""The time that `l2hmc plan` predicts for each sampler, against a real run.

Words on the command line choose the cases whose names hold one of them.
"""

import re
import subprocess
import sys

from runs import run

SU3 = "experiment=ensemble precision=float32 dynamics.latvolume=[6,6,6,6] hmc.tune_seconds=1"
BIAS = "experiment=su3_topology load=su3-dbw2-8x8x8x8-beta0.95 steps.nera=0 samplers=[eval]"
CASES = {
    "U(1), training and `eval`": "samplers=[eval] steps.test=2000",
    "U(1), `hmc` and `winding`": "samplers=[hmc,winding] steps.test=1000 hmc.tune_seconds=2",
    "SU(3), `hmc`": f"{SU3} samplers=[hmc] steps.test=300",
    "SU(3), `heatbath`": f"{SU3} steps.test=200",
    "SU(3), `tempering`": f"{SU3} samplers=[tempering] tempering.tune_seconds=3 steps.test=100",
    "SU(3), the bias": f"{BIAS} nchains=1 heatbath.thermalise=20 steps.therm=2 steps.test=30",
    "U(1), the default run": "",
}

print("| run | predicted, s | real, s | ratio | stated accuracy |\n" + "| --- " * 5 + "|")
for name, settings in CASES.items():
    if any(word in name for word in sys.argv[1:] or [""]):
        words = ["seed=1", *settings.split()]
        real = run(*words)["wall_seconds"]
        said = subprocess.check_output([sys.executable, "-m", "l2hmc", "plan", *words], text=True)
        predicted = int(re.search(r"predicted: (\d+)", said)[1])
        stated = re.search(r"factor of 2|\d+%", said.splitlines()[-1])[0]
        cells = [name, predicted, round(real), f"{predicted / real:.2f}", stated]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
