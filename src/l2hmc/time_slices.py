"""The time slices of an open lattice that the observables and their analysis use."""

SHORTEST_OPEN_TIME = 4


def plateau_margin(extent: int) -> int:
    """Means are taken over the middle third, which lies this far from both ends."""
    return (extent + 1) // 3
