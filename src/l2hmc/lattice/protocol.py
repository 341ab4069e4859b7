"""What a sampler needs to know of the gauge fields, whatever their group."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from l2hmc.ops import Array, Arrays, Ops

Measure = Callable[[Array], dict[str, np.ndarray]]


class Lattice(Protocol):
    """The links `x` and momenta `v` of a batch of chains on a periodic lattice.

    Fields are arrays of the framework in a private layout. The `*_numpy` methods, `starts`,
    `gauge_transformed` and `displacement` use the public layout of docs/python.md.
    """

    ops: Ops
    dtype: str
    shape: tuple[int, ...]
    link_shape: tuple[int, ...]  # one chain's links, in the public layout
    momentum_shape: tuple[int, ...]
    link_dtype_kinds: str  # the kinds of NumPy array that may hold links
    chain_axis: int
    # Functions that make one chain's links from a generator and beta, by their name in `start=`.
    starts: dict[str, Callable[[np.random.Generator, float], np.ndarray]]

    def links_from_numpy(self, x: np.ndarray) -> Array: ...

    def links_to_numpy(self, x: Array) -> np.ndarray: ...

    def momenta_from_numpy(self, v: np.ndarray) -> Array: ...

    def momenta_to_numpy(self, v: Array) -> np.ndarray: ...

    def draw_momenta(self, key: int, next_key: int, nchains: int) -> Array:
        """Standard normal momenta from the framework's generator, as in `Ops.normal_ahead`."""

    def nchains(self, x: Array) -> int: ...

    def select(self, condition: Array, chosen: Array, other: Array) -> Array:
        """The field `chosen` for the chains where `condition` holds, and `other` for the rest."""

    def chain_sum(self, v: Array) -> Array:
        """The sum of a field over the lattice, in float64: [chain]."""

    def drift(self, x: Array, step: Array) -> Array:
        """exp(step) x, for a `step` shaped like the momenta."""

    def project(self, x: Array) -> Array:
        """The same links, with angles wrapped or matrices reunitarised."""

    def measuring(self, function: Callable[[Array], Arrays]) -> Measure:
        """The fastest form of a function of the links, with no gradient and results in NumPy."""

    def gauge_transformed(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        """The links after a random gauge transformation."""

    def displacement(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The small step of `drift` that takes the links x to y."""


class NetworkView(Protocol):
    """The fields as a network reads and writes them: site by site, with the chains last."""

    channels: int  # of `features`
    # (x, exponent) -> (x, log-derivative of each link), which -exponent undoes. Only U(1) has it.
    scale: Callable[[Array, Array], tuple[Array, Array]] | None = None

    def features(self, x: Array, mask: Array | None = None) -> Array:
        """Real numbers that describe the links, [channel, *shape, chain]; 0 where `mask` is."""

    def link_mask(self, flags: Array) -> Array:
        """Turns a flag for each link, [direction, *shape], into a factor for the momenta."""

    def flatten(self, v: Array) -> Array:
        """Momenta as [component, chain]."""

    def unflatten(self, flat: Array) -> Array:
        """The inverse of `flatten`."""
