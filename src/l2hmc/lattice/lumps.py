"""The lump height, which tells how close a field is to changing its charge.

Charge enters and leaves a lattice as a lump of action about one spacing wide. Stout smearing
(Morningstar and Peardon, hep-lat/0311018) removes the noise around it. With h the smeared plaquette
action at a site, the height is H = (sum (h - floor)^8)^(1/8): a smooth maximum over the sites.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from l2hmc.groups import Group
from l2hmc.kernels.compiled import Call, Field
from l2hmc.kernels.stencil import Operand, Pattern, Stencil, strip_sums, zeros
from l2hmc.lattice import stencils, topology
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.geometry import Place
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.paths import SQUARE, corners
from l2hmc.ops import Array
from l2hmc.ops.scalars import Arithmetic, Scalars

_POWER = 8
_SCALE = 32.0  # it keeps the eighth powers in the range of float32
# The squared momenta that smearing should remove. The largest on the lattice is 16.
_ROUGH_MODES = (2.5, 13.5)


class Smearing(NamedTuple):
    steps: tuple[float, ...]  # the size of each stout step
    floor: float  # the usual value of h


def stout_steps(count: int) -> tuple[float, ...]:
    """A step of size 1 / p^2 removes the modes of momentum p. Chebyshev's nodes spread them."""
    middle, reach = np.mean(_ROUGH_MODES), np.ptp(_ROUGH_MODES) / 2
    return tuple((1 / (middle + reach * np.cos(np.pi * (np.arange(count) + 0.5) / count))).tolist())


def smearing_work(lattice: Lattice, smearing: Smearing) -> float:
    """The operations for one chain."""
    return len(smearing.steps) * (plaquette_action(lattice).work() + lattice.drift_work)


@cache
def _site_action(group: Group) -> Stencil:
    """Each plaquette adds to h at its four corners. h is the mean over the plaquettes at a site."""
    share = 1 / (4 * math.comb(group.dimensions, 2))

    def at_corners(_arithmetic: Arithmetic, loop: stencils.Loop, _: Scalars) -> list[Scalars]:
        return [[(1.0 - loop.trace()) * share]] * 4

    return stencils.loop_stencil(group, SQUARE, at_corners, stencils.columns(1, 4, first=4))


def _power(_arithmetic: Arithmetic, inputs: list[Scalars], floor: Scalars) -> list[Scalars]:
    value = (inputs[0][0] - floor[0]) * _SCALE
    for _ in range(round(math.log2(_POWER))):
        value = value * value
    return [[value, inputs[0][0]]]


# The sums of the eighth powers, and of h.
_POWERS = Stencil(_power, (Operand(1),), (strip_sums(2),))


class Lumps:
    """Measures the fields that are put into `links`, on the compiled kernels.

    Each measurement is one list of kernel calls, which is made once and owns all its arrays.
    """

    def __init__(self, lattice: Lattice, smearing: Smearing, chains: int) -> None:
        assert not lattice.chains_in_lanes
        self._lattice, self._smearing, self._chains = lattice, smearing, chains
        self._engine, self._group, geometry = lattice.compiled, lattice.group, lattice.geometry
        self._forces = (
            stencils.force(lattice.group, SQUARE),
            lattice.loops(lattice.plaquettes),
        )
        self._drifts = stencils.drift(lattice.group), geometry.entrywise(geometry.dimensions)
        terms = [
            [*lattice.places(path), *map(Place, corners(path, geometry.dimensions)[:-1])]
            for path in lattice.plaquettes
        ]
        self._corners = _site_action(lattice.group), geometry.pattern(terms)
        self._powers = _POWERS, geometry.entrywise(1)
        self.links = self._new_links()
        self._smeared = self._new_links()
        self._actions = self._field(1, 1)
        self._sums = self._engine.sums((chains, geometry.strips.count, 2, geometry.lanes))
        self._means = np.zeros(chains)

    def put(self, x: Array) -> None:
        """Copies links of the framework into `links`."""
        self.links[...] = self._engine.view(x)

    def taken(self) -> Array:
        """A copy of `links` as an array of the framework."""
        return self._engine.to_framework(self._engine.working_copy(self.links))

    @property
    def gradient_work(self) -> float:
        """The operations of one chain's gradient. An adjoint takes about 4 times its stencil's."""
        return 5 * smearing_work(self._lattice, self._smearing)

    def levels(self, first: Sequence[Call] = ()) -> np.ndarray:
        """ln H of each chain. The calls `first` run before, and may change `links`."""
        return self._level(self._total([*first, *self._height]))

    def hypercube_levels(self) -> np.ndarray:
        """ln h [chain, site], where h is the mean over the plaquettes of a site's hypercube."""
        self._total(self._hypercubes)
        by_position = self._engine.to_numpy(self._actions).reshape(self._chains, -1)
        geometry = self._lattice.geometry
        held = by_position[:, geometry.positions].reshape(-1, *geometry.held_shape)
        actions = geometry.whole(held.astype(np.float64), 1).reshape(self._chains, -1)
        return np.log(np.maximum(actions, np.finfo(np.float32).tiny))

    def levels_and_gradient(self) -> tuple[np.ndarray, Field]:
        """ln H, and its gradient as momenta. The next call overwrites that array."""
        calls, gradient = self._gradient
        total = self._total(calls)
        gradient *= (1 / (_POWER * total)).astype(self._lattice.dtype)[:, None, None, None]
        return self._level(total), gradient

    def heights(self, levels: np.ndarray) -> np.ndarray:
        return np.exp(levels)

    def mean_actions(self) -> np.ndarray:
        """The mean of h, in the fields that were measured last."""
        return self._means

    def charges(self) -> np.ndarray:
        """The clover charge of the smeared fields that were measured last."""
        return self._summed(self._charge)[:, 1]

    def _summed(self, calls: Sequence[Call]) -> np.ndarray:
        self._sums[...] = 0.0
        self._engine.run(calls)
        return self._sums.sum((1, 3))

    def _total(self, calls: Sequence[Call]) -> np.ndarray:
        powers, actions = self._summed(calls).T
        self._means = actions / self._lattice.geometry.volume
        return powers + np.finfo(np.float32).tiny

    @staticmethod
    def _level(total: np.ndarray) -> np.ndarray:
        return np.log(total) / _POWER - math.log(_SCALE)

    def _field(self, per_site: int, width: int) -> Field:
        geometry = self._lattice.geometry
        return self._engine.array(
            (self._chains, per_site * geometry.blocks, width, geometry.lanes), 0.0
        )

    def _new_links(self) -> Field:
        return self._field(self._group.dimensions, self._group.link_width)

    def _new_momenta(self) -> Field:
        return self._field(self._group.dimensions, self._group.algebra_width)

    def _params(self, value: float) -> np.ndarray:
        return self._engine.params([value], self.links)

    def _cleared(self, field: Field) -> Call:
        pattern = self._lattice.geometry.entrywise(field.shape[1] // self._lattice.geometry.blocks)
        return self._engine.call(zeros(field.shape[2]), pattern, [], [field], stores=(0,))

    def _forward(
        self, links: list[Field], forces: list[Field], shared_among: tuple[Stencil, Pattern]
    ) -> list[Call]:
        """Step n smears `links[n]` into `links[n + 1]` along `forces[n]`. The powers follow."""
        call, flow, calls = self._engine.call, self._params(-1 / self._group.force_scale), []
        for n, step in enumerate(self._smearing.steps):
            calls += [
                self._cleared(forces[n]),
                call(*self._forces, [links[n]], [forces[n]], flow),
                call(
                    *self._drifts, [links[n], forces[n]], [links[n + 1]], self._params(step), (0,)
                ),
            ]
        return [
            *calls,
            self._cleared(self._actions),
            call(*shared_among, [self._smeared], [self._actions]),
            call(*self._powers, [self._actions], [self._sums], self._params(self._smearing.floor)),
        ]

    def _in_place(self, shared_among: tuple[Stencil, Pattern]) -> list[Call]:
        count = len(self._smearing.steps)
        links = [self.links] + [self._smeared] * count
        return self._forward(links, [self._new_momenta()] * count, shared_among)

    @cached_property
    def _height(self) -> list[Call]:
        return self._in_place(self._corners)

    @cached_property
    def _hypercubes(self) -> list[Call]:
        """Each plaquette is a face of four."""
        lattice, terms = self._lattice, []
        for path in lattice.plaquettes:
            plane = {axis for axis, _ in path}
            lower = product(
                *([0] if axis in plane else [0, -1] for axis in range(len(lattice.shape)))
            )
            terms.append([*lattice.places(path), *map(Place, lower)])
        return self._in_place((_site_action(self._group), lattice.geometry.pattern(terms)))

    @cached_property
    def _gradient(self) -> tuple[list[Call], Field]:
        """The forward pass keeps every step, and the kernels' adjoints go back through them."""
        adjoint, steps, params = self._engine.adjoint, self._smearing.steps, self._params
        links = [self.links, *(self._new_links() for _ in steps[1:]), self._smeared]
        forces, flow = [self._new_momenta() for _ in steps], params(-1 / self._group.force_scale)
        # A name that ends in _bar holds the gradient in that field.
        sum_bar = self._engine.array(self._sums.shape, np.array([[1.0], [0.0]]))
        action_bar, link_bar, force_bar = self._field(1, 1), self._new_links(), self._new_momenta()
        floor = params(self._smearing.floor)
        calls = [
            *self._forward(links, forces, self._corners),
            adjoint(*self._powers, [self._actions], [sum_bar], [action_bar], floor, (0,)),
            self._cleared(link_bar),
            adjoint(*self._corners, [self._smeared], [action_bar], [link_bar]),
        ]
        for n, step in reversed(list(enumerate(steps))):
            reads, bars = [links[n], forces[n]], [link_bar, force_bar]
            calls.append(adjoint(*self._drifts, reads, [link_bar], bars, params(step), (0, 1)))
            calls.append(adjoint(*self._forces, [links[n]], [force_bar], [link_bar], flow))
        last = stencils.algebra_gradient(self._group), self._drifts[1], [self.links, link_bar]
        return [*calls, self._engine.call(*last, [force_bar], stores=(0,))], force_bar

    @cached_property
    def _charge(self) -> list[Call]:
        lattice, call = self._lattice, self._engine.call
        field = self._field(len(lattice.plaquettes), self._group.algebra_width)
        return [
            self._cleared(field),
            call(*topology.clover(lattice, lattice.plaquettes), [self._smeared], [field]),
            call(*topology.densities(lattice), [field], [self._sums]),
        ]
