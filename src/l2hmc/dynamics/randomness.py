"""Random numbers keyed by seed, stage, step and purpose: resuming needs no generator state."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array


@dataclass(frozen=True)
class Noise:
    """One branch of a run's randomness. `portable` draws from NumPy, in a stream a chain."""

    lattice: Lattice
    portable: bool
    path: tuple[int | str, ...]
    first_chain: int = 0  # in the whole batch

    def at(self, *branch: int | str) -> "Noise":
        return replace(self, path=self.path + branch)

    def from_chain(self, first: int) -> "Noise":
        return replace(self, first_chain=self.first_chain + first)

    def _native_key(self, purpose: str) -> int:
        return (
            self._key(purpose, "from", self.first_chain) if self.first_chain else self._key(purpose)
        )

    def _key(self, *branch: int | str) -> int:
        label = "/".join(map(str, self.path + branch)).encode()
        return int.from_bytes(hashlib.blake2b(label, digest_size=8).digest()) >> 1

    def generator(self, *branch: int | str) -> np.random.Generator:
        """For what is drawn on the host, whatever the framework."""
        return np.random.default_rng(self._key(*branch))

    def per_chain(self, purpose: str, nchains: int) -> list[np.random.Generator]:
        return [self.generator(purpose, self.first_chain + chain) for chain in range(nchains)]

    def momenta(self, nchains: int) -> Array:
        if not self.portable:
            return self.lattice.draw_momenta(self._native_key("momenta"), nchains)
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
        make = self.lattice.starts[start]
        drawn = [make(rng, beta) for rng in self.per_chain("links", nchains)]
        # A file may be in single precision, and then is in the group only to that.
        return self.lattice.project(self.lattice.links_from_numpy(np.stack(drawn)))
