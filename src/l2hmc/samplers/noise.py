"""Random numbers keyed by seed, stage, step and purpose, so a checkpoint needs no generator."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array


def key_of(path: tuple[int | str, ...]) -> int:
    """63 bits that depend on every part of the path."""
    label = "/".join(map(str, path)).encode()
    return int.from_bytes(hashlib.blake2b(label, digest_size=8).digest()) >> 1


@dataclass(frozen=True)
class Noise:
    """One branch of a run's random numbers. The same branch and purpose give the same numbers.

    With `portable`, every chain has a NumPy stream of its own. Otherwise momenta and uniform
    numbers come from the framework's generator, for all of a rank's chains at once.
    """

    lattice: Lattice
    portable: bool
    path: tuple[int | str, ...]
    first_chain: int = 0  # the number of this rank's first chain among those of all ranks

    def at(self, *branch: int | str) -> "Noise":
        """A branch whose numbers are independent of this one's."""
        return replace(self, path=self.path + branch)

    def _next_step(self) -> "Noise":
        """The same branch of the following step. The first number in a path counts the steps."""
        for place, step in enumerate(self.path):
            if isinstance(step, int):
                return replace(self, path=(*self.path[:place], step + 1, *self.path[place + 1 :]))
        return self.at(0)

    def from_chain(self, first: int) -> "Noise":
        """The numbers of the chains from number `first` on."""
        return replace(self, first_chain=self.first_chain + first)

    def for_replicas(self, replicas: int) -> "Noise":
        """The numbers of a batch that holds this many replicas of each chain, side by side."""
        return replace(self, first_chain=self.first_chain * replicas)

    def shared(self, own: slice) -> tuple["Noise", int]:
        """The numbers of a rank's `own` chains, and how many those are."""
        return self.from_chain(own.start), own.stop - own.start

    def _native_key(self, purpose: str) -> int:
        return (
            self._key(purpose, "from", self.first_chain) if self.first_chain else self._key(purpose)
        )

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
        return np.random.default_rng(self._native_key(purpose))

    def momenta(self, nchains: int) -> Array:
        """Standard normal momenta."""
        if not self.portable:
            key, next_key = (noise._native_key("momenta") for noise in (self, self._next_step()))
            return self.lattice.draw_momenta(key, next_key, nchains)
        shape = self.lattice.momentum_shape
        drawn = [rng.standard_normal(shape) for rng in self.per_chain("momenta", nchains)]
        return self.lattice.momenta_from_numpy(np.stack(drawn))

    def uniform(self, purpose: str, nchains: int, shape: tuple[int, ...] = ()) -> Array:
        """float64 numbers in [0, 1), [*shape, chain]."""
        if not self.portable:
            return self.lattice.ops.uniform(self._native_key(purpose), (*shape, nchains))
        drawn = [rng.random(shape) for rng in self.per_chain(purpose, nchains)]
        return self.lattice.ops.asarray(np.stack(drawn, axis=-1), "float64")

    def links(self, start: str, beta: float, nchains: int) -> Array:
        """New links from the start of this name."""
        make = self.lattice.starts[start]
        drawn = [make(rng, beta) for rng in self.per_chain("links", nchains)]
        # Links from a file in single precision are unitary only to that precision.
        return self.lattice.project(self.lattice.links_from_numpy(np.stack(drawn)))
