"""What a sampler needs to know of a gauge theory."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from l2hmc.ops import Array, Ops


class Lattice(Protocol):
    """A gauge theory on a periodic lattice.

    Links `x` and momenta `v` are in the lattice's own layout; only the `*_numpy` methods and
    `starts` speak the public one. A "per chain" result has the shape [chain].
    """

    ops: Ops
    dtype: str
    shape: tuple[int, ...]
    link_shape: tuple[int, ...]  # one chain's links, in the public layout
    momentum_shape: tuple[int, ...]
    link_reals: int  # how many real numbers those are
    link_dtype_kinds: str  # of NumPy arrays that may hold them
    chain_axis: int
    link_channels: int  # of `link_features`
    scalable: bool  # whether `scale` exists
    # Ways to make one chain's links from a generator and beta, by their name in `start=`.
    starts: dict[str, Callable[[np.random.Generator, float], np.ndarray]]
    # (x, v, drifts, kicks, profiles) -> (x, v): a faster way through a whole `Splitting` schedule.
    integrate: Callable[..., tuple[Array, Array]] | None = None
    flow_times: np.ndarray | None = None  # at which `measure` follows the flow

    def links_from_numpy(self, x: np.ndarray) -> Array: ...

    def links_to_numpy(self, x: Array) -> np.ndarray: ...

    def momenta_from_numpy(self, v: np.ndarray) -> Array: ...

    def momenta_to_numpy(self, v: Array) -> np.ndarray: ...

    def draw_momenta(self, key: int, nchains: int) -> Array: ...

    def nchains(self, x: Array) -> int: ...

    def select(self, condition: Array, chosen: Array, other: Array) -> Array:
        """Links or momenta of `chosen` for the chains where `condition` holds, else of `other`."""

    def chain_sum(self, v: Array) -> Array:
        """The float64 sum, per chain, of an array shaped like the momenta."""

    def action(self, x: Array) -> Array:
        """S / beta per chain, accumulated in float64."""

    def force(self, x: Array, strength: Array, profile: Array | None = None) -> Array:
        """`strength` times the gradient of `action`.

        With a `profile`, each plaquette's part is weighted by sum_k profile[k] u^k, where the
        gauge-invariant u in [0, 1] says how far that plaquette is from the identity.
        """

    def drift(self, x: Array, step: Array) -> Array:
        """exp(step) x, for a `step` shaped like the momenta."""

    def scale(self, x: Array, exponent: Array) -> tuple[Array, Array]:
        """A bijection of each link that `-exponent` undoes, and its log-derivative per link."""

    def project(self, x: Array) -> Array:
        """The same links, with the drift of rounding errors taken out."""

    def winding_field(self) -> Array:
        """A `drift` that adds one unit of charge to any chain, if the theory has such a step."""

    def stable_step(self, beta: float) -> float:
        """About the largest step at which leapfrog is stable."""

    def measure(self, x: Array, flow: bool = True) -> dict[str, np.ndarray]:
        """At least `plaqs`, `intQ`, `sinQ` and `p4x4` per chain; `flow_*` are [flow time, chain].

        Without `flow`, those that need the Wilson flow are left out.
        """

    def loss_charge(self, x: Array, smooth: bool) -> Array:
        """A differentiable charge per chain: `sinQ`, or one that follows `intQ` more closely."""

    def plaquette_distance(self, x: Array, y: Array) -> Array:
        """The mean squared change of the plaquettes, per chain."""

    def link_distance(self, x: Array, y: Array) -> Array:
        """The mean squared change of the links, per chain."""

    def link_features(self, x: Array, mask: Array | None = None) -> Array:
        """Real inputs for a network, [channel, *shape, chain]; zero where `mask` is."""

    def link_mask(self, flags: Array) -> Array:
        """Flags of whole links, [direction, *shape], made to broadcast against the momenta."""

    def flatten(self, v: Array) -> Array:
        """Momenta as [component, chain]."""

    def unflatten(self, flat: Array) -> Array: ...

    def exact(self, beta: float) -> dict:
        """Known `plaqs`, `Q2` and `Q_distribution`, as JSON; empty where none are known."""

    def gauge_transformed(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        """Public links in a random other gauge."""

    def displacement(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The small step w of `drift` that takes the public links x to y."""
