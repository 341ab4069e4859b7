"""The memory guard's estimate against the peak of a real run, on each path through the code.

Words on the command line choose the cases whose names hold one of them.
"""

import sys

from l2hmc.configs import get_config
from l2hmc.experiment import samplers_alone
from l2hmc.preflight.memory import MemoryEstimate
from runs import run

BRIEF = "seed=1 steps.nera=1 steps.nepoch=1 steps.extend_last_era=1 steps.therm=0 steps.test=2"
HMC = "samplers=[hmc] hmc.integrator=omf2 hmc.nleapfrog=2 dynamics.eps_hmc=0.05"
SWEEPS = "samplers=[heatbath] heatbath.overrelax=1 heatbath.updates=1"
TEMPERING = "samplers=[tempering] tempering.ladder=[1,0.8,0.6,0.5,0.4,0.3,0.2,0] tempering.defect=2"
TEMPERING += " tempering.local=2 tempering.cycles=1"
BIAS = "network=bias samplers=[eval] bias.proposals=1 bias.cycles=1 bias.smearing=4"
TRAIN, TENSORFLOW, PORTABLE = "steps.test=0", "framework=tensorflow", "kernels=false"


def u1(side, chains):
    return f"dynamics.latvolume=[{side},{side}] dynamics.nchains={chains} nchains={chains}"


def su3(side, chains=1):
    sizes = f"dynamics.latvolume={[side] * 4} dynamics.nchains={chains} nchains={chains}"
    return "experiment=su3 flow.time=0.1 " + sizes.replace(", ", ",")


SHORT, EAGER, DBW2 = "dynamics.nleapfrog=2", "compile=false", "action=dbw2 beta=1"
CASES = {
    "U(1) HMC": [u1(128, 1024), HMC],
    "U(1) HMC, portable": [u1(128, 1024), HMC, PORTABLE, EAGER],
    "U(1) heat bath": [u1(128, 256), SWEEPS, EAGER],
    "U(1) training": [u1(64, 1024), TRAIN, "network.patch=16", EAGER],
    "U(1) training, 16 layers": [u1(64, 256), TRAIN, "dynamics.nleapfrog=8", EAGER],
    "U(1) training, TensorFlow": [u1(64, 1024), TRAIN, "network.patch=16", TENSORFLOW],
    "U(1) dense": [u1(32, 256), TRAIN, "network=dense", EAGER],
    "U(1) dense, TensorFlow": [u1(32, 256), TRAIN, "network=dense", TENSORFLOW],
    "U(1) convolved": [u1(32, 64), TRAIN, "network=dense conv=default", EAGER],
    "SU(3) HMC": [su3(24), HMC],
    "SU(3) heat bath": [su3(24), SWEEPS, "observables=[wilson_loops] wilson_loops.max_r=2"],
    "SU(3) tempering": [su3(16), TEMPERING],
    "SU(3) bias": [su3(16, 2), BIAS, "start=hot precision=float32"],
    "SU(3) training": [su3(16, 2), TRAIN, SHORT],
    "SU(3) dense": [su3(4, 32), TRAIN, "network=dense", SHORT],
    "portable SU(3) HMC": [su3(10), HMC, PORTABLE],
    "portable SU(3) HMC, DBW2": [su3(8), HMC, PORTABLE, DBW2],
    "portable SU(3) HMC, TensorFlow": [su3(10), HMC, PORTABLE, TENSORFLOW],
    "portable SU(3) training": [su3(8), TRAIN, PORTABLE, SHORT],
    "portable SU(3) training, DBW2": [su3(6), TRAIN, PORTABLE, SHORT, DBW2],
    "portable SU(3) training, charge": [su3(6), TRAIN, PORTABLE, SHORT, "loss.charge_weight=1"],
    "portable SU(3) training, TensorFlow": [su3(8), TRAIN, PORTABLE, SHORT, TENSORFLOW, EAGER],
}

print("| path | estimate, GB | peak, GB | ratio |\n| --- | --- | --- | --- |")
for name, parts in CASES.items():
    if any(word in name for word in sys.argv[1:] or [""]):
        words = {w.partition("=")[0]: w for w in " ".join([BRIEF, *parts]).split()}.values()
        peak, config = run(*words)["peak_gb"], get_config([*words])
        parameters = 0
        if config.network.tied_to_volume:
            layers = samplers_alone(config).simulation.trained.map.layers
            parameters = layers.parameter_count()
        estimate = MemoryEstimate(config).needed_bytes(parameters) / 1e9
        print(f"| {name} | {estimate:.2f} | {peak:.2f} | {estimate / peak:.2f} |", flush=True)
