"""The cost of a U(1) HMC step on one thread, measurements included, beside the baseline."""

from baseline import u1_ns_per_link
from runs import ns_per_link, run, volume

# A trajectory of 49 forces. The default run's is longer, which makes a force cheaper.
HMC = ["hmc.integrator=omf2", "dynamics.eps_hmc=0.22", "hmc.nleapfrog=24"]
CASES = [((16, 16), 128, 600), ((40, 64), 128, 60), ((16, 16), 1280, 60)]

print("| framework | lattice | chains | ns per link | baseline | ratio |\n" + "| --- " * 6 + "|")
for framework in ("pytorch", "tensorflow"):
    for extents, chains, draws in CASES:
        size = [f"dynamics.latvolume={volume(extents)}", f"nchains={chains}", f"steps.test={draws}"]
        only_hmc = ["steps.nera=0", "steps.therm=5", "threads=1", "seed=0"]
        summary = run(f"framework={framework}", *size, *only_hmc, *HMC)
        cost = ns_per_link(summary["samplers"]["hmc"], extents)
        baseline = u1_ns_per_link(extents, chains)
        cells = [framework, volume(extents), chains, f"{cost:.2f}", f"{baseline:.1f}"]
        print("|", " | ".join(map(str, cells)), f"| {baseline / cost:.1f} |", flush=True)
