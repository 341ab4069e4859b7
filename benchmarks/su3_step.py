"""The cost of an SU(3) step in float64, with every measurement but the flow."""

from baseline import su3_ns_per_link
from runs import ns_per_link, run, volume

# Both samplers take 41 forces a trajectory, which is at the short end of what the tuner picks.
SETTINGS = ["experiment=su3", "seed=0", "flow.time=0", "steps.therm=2", "steps.nepoch=1"]
SETTINGS += ["hmc.integrator=omf4", "dynamics.eps_hmc=0.25", "hmc.nleapfrog=8"]
SETTINGS += ["dynamics.nleapfrog=20", "dynamics.eps=0.03", "heatbath.thermalise=10"]
CASES = [((4, 4, 4, 4), 8, 120), ((8, 8, 8, 8), 1, 60), ((16, 16, 16, 16), 1, 3)]
COLUMNS = ["framework", "lattice", "chains", "HMC, ns per link", "baseline", "ratio"]
COLUMNS += ["learned / HMC", "GB"]

print("|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|")
for framework in ("pytorch", "tensorflow"):
    for extents, chains, draws in CASES:
        case = [f"framework={framework}", f"dynamics.latvolume={volume(extents)}"]
        case += [f"nchains={chains}", "dynamics.nchains=1", f"steps.test={draws}"]
        summary = run(*SETTINGS, *case, "threads=1")
        hmc, learned = (ns_per_link(summary["samplers"][name], extents) for name in ("hmc", "eval"))
        cells = [framework, volume(extents), str(chains), f"{hmc:.0f}", "", ""]
        if extents[0] < 16:
            baseline = su3_ns_per_link(extents, chains)
            cells[-2:] = f"{baseline:.0f}", f"{baseline / hmc:.0f}"
        cells += [f"{value:.2f}" for value in (learned / hmc, summary["peak_gb"])]
        print("|", " | ".join(cells), "|", flush=True)
