"""What all three trackers add to the default run. HMC is fixed, so that both do the same work."""

from l2hmc.analysis.estimate import chain_mean, estimate, ratio, show
from runs import run

SETTINGS = ["seed=1", "hmc.integrator=omf2", "dynamics.eps_hmc=0.21", "hmc.nleapfrog=76"]
SETTINGS += ["compare_winding=false"]
TRACKERS = ["use_wandb=true", "wandb.setup.mode=offline", "init_aim=true", "use_tb=true"]

run(*SETTINGS)  # fills the compilation cache
# In the order A B B A, which cancels a steady drift of the machine's speed.
seconds = [run(*SETTINGS, *extra)["wall_seconds"] for extra in ([], TRACKERS, TRACKERS, [])]
print("seconds without, with, with, without:", *(f"{value:.1f}" for value in seconds))
tracked, plain = (estimate(*chain_mean(pair)) for pair in (seconds[1:3], seconds[::3]))
print("with the trackers over without:", show(ratio(tracked, plain)))
