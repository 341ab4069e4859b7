"""Invariant features: the traces of closed loops at each site."""

from collections.abc import Sequence

from l2hmc.errors import ConfigError
from l2hmc.lattice import stencils
from l2hmc.lattice.arguments import Links
from l2hmc.lattice.loops import path_products
from l2hmc.lattice.paths import parse_path, refuse_other_directions
from l2hmc.ops import Array


class Loops:
    """Without `paths` they are the plaquettes."""

    def __init__(self, paths: Sequence[str] | str | None = None) -> None:
        texts = [paths] if isinstance(paths, str) else paths
        if texts is not None and not texts:
            raise ConfigError("paths is empty: give closed paths, or None for the plaquettes")
        self._paths = [(text, parse_path(text)) for text in texts or ()]

    def __call__(self, x: Array) -> Array:
        """Re and Im of tr / N of each loop in turn: [chain, 2 loops, *latvolume]."""
        lattice = (links := Links(x)).lattice
        for text, path in self._paths:
            refuse_other_directions(text, path, lattice.group)
        field, trace = links.field(), stencils.complex_trace(lattice.group)
        paths = [path for _, path in self._paths] or lattice.plaquettes
        traces = [lattice.entrywise(trace, path_products(lattice, field, path)) for path in paths]
        by_site = lattice.packing.unpack(lattice.ops.concat(traces, 2))[:, 0]
        last = len(lattice.shape) + 1
        return lattice.ops.permute_dims(by_site, (0, last, *range(1, last)))
