"""Open boundaries in time (Luescher and Schaefer, arXiv:1105.4749), as weights of time slices.

The time links that leave the last slice do not exist. A field still has an element of the group
in their place, but every loop through one has the weight 0, so nothing depends on it.
"""

import numpy as np

from l2hmc.lattice.paths import Path, corners


def loop_weights(extent: int, path: Path, from_start: bool = False) -> np.ndarray:
    """[t]: the weight in the action of the loop whose earliest site, or its start, is at time t.

    It is 0 across the ends, and 1/2 within the first or the last slice.
    """
    times = [site[0] for site in corners(path)]
    first = np.arange(extent) + min(times) * from_start
    last = first + max(times) - min(times)
    in_an_end = (last == 0) | (first == extent - 1)
    return ((first >= 0) & (last < extent)) * np.where(in_an_end, 0.5, 1.0)


def link_weights(extent: int, dimensions: int) -> np.ndarray:
    """[t, direction]: 0 for the links that do not exist, and 1/2 for those within an end."""
    return np.stack([loop_weights(extent, ((mu, 1),)) for mu in range(dimensions)], 1)


def inside(extent: int, margin: int = 1) -> np.ndarray:
    """[t]: 1 for the slices at least `margin` from both ends, and else 0."""
    times = np.arange(extent)
    return 1.0 * (np.minimum(times, times[::-1]) >= margin)
