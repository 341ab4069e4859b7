"""What the lump height costs in a cycle of the bias: DBW2 on 8^4 in float32, on one thread."""

import time
from collections.abc import Callable

import numpy as np

from l2hmc.configs import get_experiment
from l2hmc.lattice.lumps import Lumps
from l2hmc.samplers import State
from l2hmc.samplers.bias.paired import Settings
from l2hmc.storage.memory import keep_freed_memory

SETTINGS = ["experiment=su3_topology", "load=su3-dbw2-8x8x8x8-beta0.95", "threads=1", "seed=1"]
LINKS, BETA, STEP_SIZE, TURNS = 4 * 8**4, 0.95, 0.2, 20


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) / LINKS * 1e9


def measure(move: str) -> str:
    simulation = get_experiment([*SETTINGS, f"bias.move={move}"]).simulation
    pairing, bias, noise = simulation.learned.pairing, simulation.learned.bias, simulation.noise
    proposals = pairing.usual_proposals(bias)
    cycle = pairing.transition(bias, Settings(proposals, 1, STEP_SIZE))
    state = cycle.start(State(simulation.starts.links(BETA, 1, noise), {}), BETA, noise)
    lumps = Lumps(pairing.lattice, bias.smearing, 1)
    lumps.put(simulation.lattice.ops.to_numpy(state.x))
    works = (lambda: cycle.step(state, BETA, noise), lumps.levels, lumps.levels_and_gradient)
    whole, height, gradient = np.array([[*map(timed, works)] for _ in range(TURNS + 1)])[1:].T
    # A cycle measures both replicas and each proposal. A trajectory has five kicks.
    shares = ((proposals + 2) * height + 5 * (move == "hmc") * gradient) / whole
    cells = [f"{np.median(times):.0f}" for times in (whole, height, gradient)]
    share = f"{100 * shares.mean():.1f} ± {100 * shares.std() / TURNS**0.5:.1f}"
    return f"| `{move}` | {' | '.join(cells)} | {share} |"


keep_freed_memory()
rows = [measure(move) for move in ("overrelax", "hmc")]
print("| `bias.move` | a cycle | the height | with its gradient | their share of a cycle (%) |")
print("| --- " * 5 + "|", *rows, sep="\n")
