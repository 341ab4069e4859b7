"""Tests of a transformation in float64, on random links of the run's own lattice."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from l2hmc.analysis.findings import Finding, within
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array, Arrays
from l2hmc.samplers.flow.transition import INVERSE_TOLERANCES
from l2hmc.samplers.flow.variables import Variables, largest_difference

_STEP = 1e-4  # of the finite differences
_MOST_JACOBIAN_ROWS = 1024
_NUMBERS_A_BATCH, _NUMBERS_OF_ALL_PROBES = 2**16, 2**20
_FEWEST_PROBES, _MOST_PROBES, _SIGMAS = 32, 256, 6


class FlowChecks:
    def __init__(self, variables: Variables, weights: Arrays, noise: Noise) -> None:
        self._lattice, self._ops, self._noise = variables.lattice, variables.lattice.ops, noise
        self._forward = partial(variables.forward, weights)
        self._inverse = partial(variables.inverse, weights)
        self._size = math.prod(self._lattice.momentum_shape)
        self._z = noise.links("hot", 0.0, 2)

    def _chains(self, field: Array, numbers: list[int]) -> Array:
        return self._ops.take(field, numbers, self._lattice.chain_axis)

    def of_exactness(self) -> Iterator[Finding]:
        """Each test needs those before it, so they end at the first that fails."""
        for test in (self._independence, self._undoing, self._jacobian):
            yield (finding := test())
            if not finding.passed:
                return

    def _independence(self) -> Finding:
        differ, first = partial(largest_difference, self._lattice), self._chains(self._z, [0])
        (x, logdet), (alone, its_own) = map(self._forward, (self._z, first))
        back, back_alone = map(self._inverse, (self._z, first))
        misses = [differ(self._chains(a, [0]), b) for a, b in ((x, alone), (back, back_alone))]
        misses.append(float(self._ops.to_numpy(logdet[0] - its_own[0])))
        return within("independence between chains", misses, INVERSE_TOLERANCES["float64"])

    def _undoing(self) -> Finding:
        lattice, z = self._lattice, self._z
        there, back = self._forward(z)[0], self._inverse(z)
        pairs = [
            (self._inverse(there), z),
            (self._forward(back)[0], z),
            (lattice.project(there), there),
        ]
        misses = [largest_difference(lattice, *pair) for pair in pairs]
        return within("inverse", misses, INVERSE_TOLERANCES["float64"])

    def equivariance(self) -> Finding:
        lattice, g = self._lattice, self._noise.at("gauge").links("hot", 0.0, 2)
        g = g[:, :: len(lattice.shape)]
        (x, logdet), (y, other) = map(self._forward, (self._z, lattice.gauge_transform(self._z, g)))
        miss = largest_difference(lattice, lattice.gauge_transform(x, g), y)
        return within("gauge equivariance", [miss, self._ops.to_numpy(logdet - other)], 1e-6)

    def _batches(self, count: int) -> list[np.ndarray]:
        parts = min(math.ceil(count * self._size / _NUMBERS_A_BATCH), count)
        return np.array_split(np.arange(count), parts)

    def _jacobian(self) -> Finding:
        return self._determinant() if self._size <= _MOST_JACOBIAN_ROWS else self._its_gradient()

    def _determinant(self) -> Finding:
        """From central differences in the coordinates exp(w) z, where the Haar measure is flat."""
        lattice, rows = self._lattice, []
        for numbers in self._batches(self._size):
            z, w = self._chains(self._z, [0] * len(numbers)), np.eye(self._size)[numbers]
            ends = (lattice.drift(z, lattice.momenta_from_numpy(w), s) for s in (-1e-6, 1e-6))
            change = lattice.displacement(*(self._forward(end)[0] for end in ends))
            rows.append(lattice.momenta_to_numpy(change).reshape(len(numbers), -1) / 2e-6)
        true = np.linalg.slogdet(np.concatenate(rows))[1]
        stated = float(self._ops.to_numpy(self._forward(self._z)[1])[0])
        detail = f"it returns {stated:.6g}, and finite differences give {true:.6g}"
        return Finding("log-Jacobian", abs(stated - true) < 1e-4, detail)

    def _its_gradient(self) -> Finding:
        """A large determinant is out of reach, but d log det J = tr(J^-1 dJ) has a cheap estimate.

        For random vectors u it is the mean change of J^T u along J^-1 u. What that leaves of the
        stated gradient is projected on the gradient itself, and on what the first half left.
        """
        lattice, (x, _) = self._lattice, self._forward(z := self._chains(self._z, [0]))
        count = min(max(_NUMBERS_OF_ALL_PROBES // self._size, _FEWEST_PROBES), _MOST_PROBES)
        stated = lattice.momenta_to_numpy(self._pulled(z, 0 * self._noise.momenta(1), 1.0)).ravel()
        along_stated, along_earlier, earlier = [], [], np.zeros(self._size)
        for numbers in self._batches(count):
            u = self._noise.from_chain(int(numbers[0])).momenta(len(numbers))
            zs, xs = (self._chains(a, [0] * len(numbers)) for a in (z, x))
            ends = (self._inverse(lattice.drift(xs, u, s)) for s in (-_STEP, _STEP))
            back = lattice.displacement(*ends)
            behind, ahead = (self._pulled(lattice.drift(zs, back, s), u, 0.0) for s in (-0.5, 0.5))
            found = lattice.momenta_to_numpy(ahead - behind).reshape(len(numbers), -1) / (2 * _STEP)
            for number, left in zip(numbers, found - stated, strict=True):
                along_stated.append(left @ _unit(stated))
                if 2 * number < count:
                    earlier += left
                else:
                    along_earlier.append(left @ _unit(earlier))
        rounding = 1e-5 * math.sqrt(self._size)
        distance = max(
            abs(np.mean(a)) / (np.std(a, ddof=1) / math.sqrt(len(a)) + rounding)
            for a in (along_stated, along_earlier)
        )
        detail = f"its gradient lies {distance:.1f} standard errors from that of {count} probes"
        return Finding("log-Jacobian", bool(distance < _SIGMAS), detail)

    def _pulled(self, z: Array, u: Array, of_logdet: float) -> Array:
        """J^T u, plus this multiple of the stated gradient."""
        lattice = self._lattice

        def projected(z: Array) -> tuple[Array, None]:
            x, logdet = self._forward(z)
            change = lattice.displacement(self._ops.stop_gradient(x), x)
            return lattice.dot(u, change) + of_logdet * logdet, None

        return lattice.force_of(projected, z)[0]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1.0)
