"""The lump height, which tells how close a field is to changing its charge.

Charge enters and leaves a lattice as a lump of action about one spacing wide. Stout smearing
(Morningstar and Peardon, hep-lat/0311018) removes the noise around it. With h the smeared plaquette
action at a site, the height is H = (sum (h - floor)^8)^(1/8): a smooth maximum over the sites.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from l2hmc.group import su3
from l2hmc.group.su3 import Arithmetic, Scalars
from l2hmc.kernels.stencil import Call, Field, Pattern, Stencil
from l2hmc.lattice.geometry import Geometry, Place
from l2hmc.lattice.paths import PLAQUETTES, corners, signs
from l2hmc.lattice.su3 import stencils
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.ops import Array

_POWER = 8
_SCALE = 32.0  # it keeps the eighth powers in the range of float32
# The squared momenta that smearing should remove. The largest on the lattice is 16.
_ROUGH_MODES = (2.5, 13.5)
_WALK = signs(PLAQUETTES[0])


class Smearing(NamedTuple):
    steps: tuple[float, ...]  # the size of each stout step
    floor: float  # the usual value of h


def stout_steps(count: int) -> tuple[float, ...]:
    """A step of size 1 / p^2 removes the modes of momentum p. Chebyshev's nodes spread them."""
    middle, reach = np.mean(_ROUGH_MODES), np.ptp(_ROUGH_MODES) / 2
    return tuple((1 / (middle + reach * np.cos(np.pi * (np.arange(count) + 0.5) / count))).tolist())


def _site_action(arithmetic: Arithmetic, matrices: list[Scalars], _: Scalars) -> list[Scalars]:
    """What a plaquette adds to h at its corners. A site touches 24 plaquettes."""
    ((trace,),) = stencils.trace(_WALK).function(arithmetic, matrices, [])
    return [[(1 - trace) * (1 / 24)]] * 4


def _power(_arithmetic: Arithmetic, inputs: list[Scalars], floor: Scalars) -> list[Scalars]:
    value = (inputs[0][0] - floor[0]) * _SCALE
    for _ in range(round(math.log2(_POWER))):
        value = value * value
    return [[value]]


def _along_group(arithmetic: Arithmetic, inputs: list[Scalars], _: Scalars) -> list[Scalars]:
    """Turns a gradient in the 18 entries of a link into one along its 8 generators."""
    link, gradient = inputs
    return [[-0.5 * p for p in su3.algebra_part(arithmetic.product(link, su3.dagger(gradient)))]]


def _zeros(width: int, *_: object) -> list[Scalars]:
    return [[0.0] * width]


@cache
def _clearing(width: int) -> Stencil:
    return Stencil(partial(_zeros, width), (), (), width)


_SITE_ACTION = Stencil(_site_action, (0,) * 4, (18,), 1)
_POWERS = Stencil(_power, (0,), (1,), 1)
_ALONG_GROUP = Stencil(_along_group, (0, 1), (18, 18), 8)
_STOUT_FORCE = stencils.force(_WALK)


def _corner_pattern(geometry: Geometry) -> Pattern:
    terms = [
        stencils.places(path) + [Place(corner, 0, 1) for corner in corners(path)[:-1]]
        for path in PLAQUETTES
    ]
    return geometry.pattern(terms, 4)


def _entry_pattern(geometry: Geometry, per_site: int, inputs: int) -> Pattern:
    here = (0, 0, 0, 0)
    return geometry.pattern([[Place(here, n, per_site)] * (inputs + 1) for n in range(per_site)], 1)


class _Program(NamedTuple):
    """Kernel calls, and the field that holds their result."""

    calls: list[Call]
    result: Field


class Lumps:
    """Measures the fields that are put into `links`, on the compiled kernels.

    Each measurement is one list of kernel calls, which is made once and owns all its arrays.
    """

    def __init__(self, lattice: SU3Lattice, smearing: Smearing, chains: int) -> None:
        self._lattice, self._smearing, self._chains = lattice, smearing, chains
        self._engine = lattice.compiled
        self._forces = lattice.pattern(stencils.force_pattern, PLAQUETTES)
        self._drifts = lattice.pattern(stencils.link_pattern, 2)
        self._corners = lattice.pattern(_corner_pattern)
        self._sites = lattice.pattern(_entry_pattern, 1, 1)
        self.links, self._smeared = self._field(4, 18), self._field(4, 18)
        self._actions, self._powers = self._field(1, 1), self._field(1, 1)

    def put(self, x: Array) -> None:
        """Copies links of the framework into `links`."""
        self.links[...] = self._engine.view(x)

    def levels(self, first: Sequence[Call] = ()) -> np.ndarray:
        """ln H of each chain. The calls `first` run before, and may change `links`."""
        self._engine.run([*first, *self._height], self._chains)
        return np.log(self._total()) / _POWER - math.log(_SCALE)

    def levels_and_gradient(self) -> tuple[np.ndarray, Field]:
        """ln H, and its gradient as momenta. The next call overwrites that array."""
        calls, gradient = self._gradient
        self._engine.run(calls, self._chains)
        total = self._total()
        gradient *= (1 / (_POWER * total)).astype(self._lattice.dtype)[:, None, None, None]
        return np.log(total) / _POWER - math.log(_SCALE), gradient

    def mean_actions(self) -> np.ndarray:
        """The mean of h, in the fields that were measured last."""
        return self._actions.sum((1, 2, 3), dtype=np.float64) / math.prod(self._lattice.shape)

    def charges(self) -> np.ndarray:
        """The clover charge of the smeared fields that were measured last."""
        calls, densities = self._charge
        self._engine.run(calls, self._chains)
        return densities.sum((1, 3), dtype=np.float64)[:, 1]

    def _total(self) -> np.ndarray:
        return self._powers.sum((1, 2, 3), dtype=np.float64) + np.finfo(np.float32).tiny

    def _field(self, per_site: int, width: int, fill: float = 0.0) -> Field:
        geometry = self._lattice.geometry
        shape = (self._chains, per_site * geometry.blocks, width, geometry.lanes)
        return self._engine.array(shape, fill)

    def _params(self, *values: float) -> np.ndarray:
        return self._engine.as_field(np.array(values), self._sites, self._chains)

    def _cleared(self, field: Field) -> Call:
        pattern = self._lattice.pattern(
            _entry_pattern, field.shape[1] // self._lattice.geometry.blocks, 0
        )
        return self._engine.call(_clearing(field.shape[2]), pattern, [self._params(), field], (1,))

    def _forward(self, links: list[Field], forces: list[Field]) -> list[Call]:
        """Step n smears `links[n]` into `links[n + 1]` along `forces[n]`. The powers follow."""
        call, calls = self._engine.call, []
        for n, step in enumerate(self._smearing.steps):
            drift = [links[n], forces[n], self._params(step), links[n + 1]]
            calls += [
                self._cleared(forces[n]),
                call(_STOUT_FORCE, self._forces, [links[n], self._params(-6), forces[n]]),
                call(stencils.DRIFT, self._drifts, drift, (3,)),
            ]
        powers = [self._actions, self._params(self._smearing.floor), self._powers]
        return [
            *calls,
            self._cleared(self._actions),
            call(_SITE_ACTION, self._corners, [self._smeared, self._params(), self._actions]),
            call(_POWERS, self._sites, powers, (2,)),
        ]

    @cached_property
    def _height(self) -> list[Call]:
        count = len(self._smearing.steps)
        return self._forward([self.links] + [self._smeared] * count, [self._field(4, 8)] * count)

    @cached_property
    def _gradient(self) -> _Program:
        """The forward pass keeps every step, and the kernels' adjoints go back through them."""
        call, steps, params = self._engine.call, self._smearing.steps, self._params
        links = [self.links, *(self._field(4, 18) for _ in steps[1:]), self._smeared]
        forces = [self._field(4, 8) for _ in steps]
        # A name that ends in _bar holds the gradient in that field.
        ones, action_bar = self._field(1, 1, 1.0), self._field(1, 1)
        link_bar, force_bar = self._field(4, 18), self._field(4, 8)
        powers = [self._actions, params(self._smearing.floor), ones, action_bar, params(0)]
        actions = [self._smeared, params(), action_bar, link_bar, params()]
        calls = [
            *self._forward(links, forces),
            call(_POWERS, self._sites, powers, (3, 4)),
            self._cleared(link_bar),
            call(_SITE_ACTION, self._corners, actions),
        ]
        for n, step in reversed(list(enumerate(steps))):
            drift = [links[n], forces[n], params(step), link_bar, link_bar, force_bar, params(0)]
            force = [links[n], params(-6), force_bar, link_bar, params(0)]
            calls.append(call(stencils.DRIFT, self._drifts, drift, (4, 5, 6)))
            calls.append(call(_STOUT_FORCE, self._forces, force, (4,)))
        last = call(_ALONG_GROUP, self._drifts, [self.links, link_bar, params(), force_bar], (3,))
        return _Program([*calls, last], force_bar)

    @cached_property
    def _charge(self) -> _Program:
        call, pattern = self._engine.call, self._lattice.pattern
        clover, densities, none = self._field(6, 8), self._field(1, 2), self._params()
        last = [clover, none, densities]
        calls = [
            self._cleared(clover),
            call(stencils.CLOVER, pattern(stencils.clover_pattern), [self._smeared, none, clover]),
            call(stencils.DENSITIES, pattern(stencils.density_pattern), last, (2,)),
        ]
        return _Program(calls, densities)
