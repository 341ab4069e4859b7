"""Finds the bulk transition of SU(5) to SU(8), with Wilson's action.

A field starts with one half in each phase. The phase with the lower free energy then grows, with no
barrier to cross. A bisection finds the beta at which the winner changes.
"""

import numpy as np

from l2hmc.groups import GROUPS
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.loops import mean_loop
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.ops.numpy import NumpyOps
from l2hmc.samplers import Noise

SHAPE, HALVINGS, UPDATES = (12, 6, 6, 6), 6, 120


def plaquettes(lattice: Lattice, beta: float) -> np.ndarray:
    """Those of a hot, a cold and a mixed start."""
    noise, sweeps = Noise(lattice, False, (beta,)), Sweeps(plaquette_action(lattice))

    def updated(x: np.ndarray, count: int) -> np.ndarray:
        return sweeps.run(x, beta, [True, False] * count, noise.at(count).key_field("", len(x)))

    starts = np.concatenate([noise.links(start, beta, 1) for start in ("hot", "cold")])
    hot, cold = lattice.links_to_numpy(pure := updated(starts, 25))
    mixed = np.concatenate([hot[:, : SHAPE[0] // 2], cold[:, SHAPE[0] // 2 :]], 1)
    x = np.concatenate([pure, updated(lattice.links_from_numpy(mixed[None]), UPDATES)])
    return mean_loop(lattice, x, lattice.plaquettes)


print("| group | beta | plaquette, from a hot start | from a cold one |\n" + "| --- " * 4 + "|")
for colours in range(5, 9):
    lattice = Lattice(NumpyOps(), GROUPS[f"SU{colours}"], SHAPE, "float32", threads=2)
    low, high = 0.655 * colours**2, 0.705 * colours**2
    for _ in range(HALVINGS):
        hot, cold, mixed = plaquettes(lattice, beta := (low + high) / 2)
        middle = (hot + cold) / 2 if cold - hot > 0.04 else 0.47
        low, high = (low, beta) if mixed > middle else (beta, high)
    print(f"| SU({colours}) | {low:.2f} to {high:.2f} | {hot:.3f} | {cold:.3f} |", flush=True)
