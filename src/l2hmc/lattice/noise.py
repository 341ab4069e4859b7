"""Random numbers keyed by seed, stage, step and purpose, so a checkpoint needs no generator."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.ops import Array


def key_of(path: tuple[int | str, ...]) -> int:
    """63 bits that depend on every part of the path."""
    label = "/".join(map(str, path)).encode()
    return int.from_bytes(hashlib.blake2b(label, digest_size=8).digest()) >> 1


@dataclass(frozen=True)
class Noise:
    """One branch of a run's random numbers. The same branch and purpose give the same numbers.

    With `portable`, every chain has a NumPy stream of its own. Otherwise the kernels draw the
    momenta, and one NumPy stream has the uniform numbers of all of a rank's chains.
    """

    lattice: Lattice
    portable: bool
    path: tuple[int | str, ...]
    first_chain: int = 0  # the number of this rank's first chain among those of all ranks

    def at(self, *branch: int | str) -> "Noise":
        """A branch whose numbers are independent of this one's."""
        return replace(self, path=self.path + branch)

    def from_chain(self, first: int) -> "Noise":
        """The numbers of the chains from number `first` on."""
        return replace(self, first_chain=self.first_chain + first)

    def for_replicas(self, replicas: int) -> "Noise":
        """The numbers of a batch that holds this many replicas of each chain, side by side."""
        return replace(self, first_chain=self.first_chain * replicas)

    def shared(self, own: slice) -> tuple["Noise", int]:
        """The numbers of a rank's `own` chains, and how many those are."""
        return self.from_chain(own.start), own.stop - own.start

    def _key(self, *branch: int | str) -> int:
        return key_of(self.path + branch)

    def generator(self, *branch: int | str) -> np.random.Generator:
        """A NumPy generator that is the same for all chains, and on all ranks."""
        return np.random.default_rng(self._key(*branch))

    def per_chain(self, purpose: str, nchains: int) -> list[np.random.Generator]:
        """A NumPy generator for each chain, whichever rank holds it."""
        return [self.generator(purpose, self.first_chain + chain) for chain in range(nchains)]

    def for_batch(self, purpose: str) -> np.random.Generator:
        """One NumPy generator for all of this rank's chains."""
        return self.generator(purpose, "from", self.first_chain)

    def _numbers(self, nchains: int) -> np.ndarray:
        return self.first_chain + np.arange(nchains)

    def key_field(self, purpose: str, nchains: int) -> np.ndarray:
        """The key of a random stencil. Each chain's numbers are the same on any rank."""
        return self.lattice.key_field(self._key(purpose), self._numbers(nchains))

    def momenta(self, nchains: int) -> Array:
        """Standard normal momenta."""
        if not self.portable:
            return self.lattice.draw_momenta(self._key("momenta"), self._numbers(nchains))
        width = self.lattice.group.algebra_width
        return self.lattice.from_numpy(
            self.normal("momenta", nchains, len(self.lattice.shape), width)
        )

    def normal(self, purpose: str, nchains: int, per_site: int, width: int) -> np.ndarray:
        """Standard normal numbers from NumPy: [chain, entry of a site, *held sites, component]."""

        def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
            return rng.standard_normal((*shape, width))

        return np.stack(
            [self.lattice.drawn(a, draw, per_site) for a in self.per_chain(purpose, nchains)]
        )

    def uniform(self, purpose: str, nchains: int, shape: tuple[int, ...] = ()) -> Array:
        """float64 numbers in [0, 1), [*shape, chain]."""
        if self.portable:
            drawn = np.stack([rng.random(shape) for rng in self.per_chain(purpose, nchains)], -1)
        else:
            drawn = self.for_batch(purpose).random((*shape, nchains))
        return self.lattice.ops.asarray(drawn, "float64")

    def links(self, start: str, beta: float, nchains: int) -> Array:
        """New links from the start of this name."""
        make = self.lattice.starts[start]
        drawn = [make(rng, beta) for rng in self.per_chain("links", nchains)]
        # Links from a file in single precision are unitary only to that precision.
        return self.lattice.project(self.lattice.links_from_numpy(np.stack(drawn)))
