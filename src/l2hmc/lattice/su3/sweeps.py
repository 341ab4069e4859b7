"""Sweeps of the heat bath and of overrelaxation over SU(3) links, for any action of closed paths.

A sweep updates each link from its staples. On a CPU it visits the sites in order. On a GPU it
takes one colour after the other: links of one colour share no loop, and are updated at once.
In an action with weights, each link carries its weight as a 19th component.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import count, product

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.group import su3, su3_heatbath
from l2hmc.group.su3 import Complex, Scalars
from l2hmc.kernels.compiled import CompiledEngine
from l2hmc.kernels.stencil import MASK_BITS, Call, Field, Fields, Pattern, Stencil
from l2hmc.kernels.tape import Tape
from l2hmc.lattice.geometry import Geometry, Place
from l2hmc.lattice.paths import Path, corners
from l2hmc.lattice.su3 import stencils
from l2hmc.lattice.su3.action import Loops
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.ops import Array

# Each loop through a link, starting with that link, and its coefficient.
Staples = tuple[tuple[Path, float], ...]

_MOST_STAPLE_LINKS = 800  # a kernel with more takes minutes to compile


def _staples(loops: Sequence[Loops], mu: int) -> Staples:
    found: dict[Path, float] = {}
    for paths, coefficient in loops:
        for path in paths:
            for way in (path, tuple((nu, -sign) for nu, sign in reversed(path))):
                for start in (n for n, step in enumerate(way) if step == (mu, 1)):
                    loop = way[start:] + way[:start]
                    found[loop] = found.get(loop, 0.0) + coefficient
    return tuple(sorted(found.items()))


def _turned(staples: Staples, mu: int) -> Staples:
    """The staples of a link in direction 0, turned into those of direction mu, in their order."""
    axes = {0: mu, mu: 0}
    return tuple((tuple((axes.get(nu, nu), s) for nu, s in loop), c) for loop, c in staples)


def _places(loop: Path) -> list[Place]:
    sites = corners(loop)
    return [Place(sites[n + (sign < 0)], mu, 4) for n, (mu, sign) in enumerate(loop)]


def _inputs(staples: Staples) -> list[Place]:
    """The link itself, and then each link of its staples once."""
    own = _places(staples[0][0])[0]
    return [own, *dict.fromkeys(place for loop, _ in staples for place in _places(loop)[1:])]


def _staple_sum(staples: Staples, tape: Tape, links: list[Scalars]) -> Scalars:
    """A staple is in SU(3), so only two of its rows are multiplied out, and they give the third."""
    places = _inputs(staples)

    @cache
    def row(walk: Path, index: int) -> list[Complex]:
        matrix = tape.reload(links[places.index(_places(walk)[-1], 1)][:18])
        entries = su3.entries(matrix if walk[-1][1] > 0 else su3.dagger(matrix))
        if len(walk) == 2:
            return entries[index]
        return [su3.dot(row(walk[:-1], index), column) for column in zip(*entries, strict=True)]

    total: Scalars = [0.0] * 18
    for loop, coefficient in staples:
        weights = (weight for place in _places(loop) for weight in links[places.index(place)][18:])
        factor = math.prod(weights, start=coefficient)
        first, second = row(loop, 0), row(loop, 1)
        staple = su3.from_entries([first, second, su3.third_row(first, second)])
        total = [held + factor * part for held, part in zip(total, staple, strict=True)]
    return total


def _update(
    staples: Staples,
    random: bool,
    backwards: bool,
    tape: Tape,
    links: list[Scalars],
    params: Scalars,
) -> list[Scalars]:
    """The parameters are beta and, if only some lanes may move, a flag for each lane."""
    total, link, weight = _staple_sum(staples, tape, links), links[0][:18], links[0][18:]
    if random:
        new = su3_heatbath.heat_bath(tape, link, total, params[0])
    else:
        new = su3_heatbath.overrelax(tape, link, total, backwards)
    if len(params) > 1:
        new = [tape.if_less(0.5, params[1], a, b) for a, b in zip(new, link, strict=True)]
    return [[*new, *weight]]


@cache
def _stencil(staples: Staples, random: bool, width: int, backwards: bool) -> Stencil:
    fields = (0,) * len(_inputs(staples))
    return Stencil(partial(_update, staples, random, backwards), fields, (width,), width, random)


def _terms(staples: Staples) -> list[list[Place]]:
    """For a link in each direction, the places that its update reads, and then its own."""
    inputs = [_inputs(_turned(staples, mu)) for mu in range(4)]
    return [[*places, places[0]] for places in inputs]


def _pattern(geometry: Geometry, staples: Staples) -> Pattern:
    return geometry.pattern(_terms(staples), 1)


def _colours(geometry: Geometry, staples: Staples) -> tuple[Pattern, ...]:
    """The rows of `_pattern`, in groups within which no row reads the link of another."""
    whole, groups = _pattern(geometry, staples), []
    for mu, term in enumerate(_terms(staples)):
        rows = whole.table[mu::4]
        parallel = [column for column, place in enumerate(term) if place.which == mu]
        colour = [-1] * geometry.blocks
        for own, *others in ((rows[:, parallel] >> MASK_BITS) // 4).tolist():
            taken = {colour[other] for other in others}
            colour[own] = next(n for n in count() if n not in taken)
        of_rows = np.array(colour)[(rows[:, 0] >> MASK_BITS) // 4]
        groups += [rows[of_rows == n] for n in range(max(colour) + 1)]
    for rows in groups:
        rows[:, -1] = 0
    return tuple(replace(whole, table=rows, phases=(1,)) for rows in groups)


def _lane_groups(geometry: Geometry, staples: Staples) -> np.ndarray:
    """Flags [group, lane] of the lanes that may move together, because they share no loop.

    It refuses a lattice so small that a link lies in one of its own staples.
    """
    masks = set()
    for mu in range(4):
        own, *others = _inputs(_turned(staples, mu))
        for place in (place for place in others if place.which == own.which):
            site = np.ravel_multi_index(place.offset, geometry.shape, mode="wrap")
            block, lane = divmod(int(geometry.positions[site]), geometry.lanes)
            masks |= {lane} if block == 0 else set()
    if 0 in masks:
        raise ConfigError(
            f"the heat bath is not exact for this action on the lattice {list(geometry.shape)}: "
            "a loop passes through one link twice, so the action is not linear in that link. "
            "Use larger extents (at least 3 with rectangles), or HMC"
        )
    groups: list[int] = []
    for lane in range(geometry.lanes):
        taken = {groups[lane ^ mask] for mask in masks if lane ^ mask < lane}
        groups.append(min(set(range(geometry.lanes)) - taken))
    return np.arange(max(groups) + 1)[:, None] == groups


class SU3Sweeps:
    """They always run on the compiled kernels."""

    def __init__(self, lattice: SU3Lattice, loops: Sequence[Loops]) -> None:
        self._lattice, staples = lattice, _staples(loops, 0)
        for mu in range(1, 4):
            if sorted(_turned(staples, mu)) != list(_staples(loops, mu)):
                raise ConfigError("the heat bath needs symmetric action terms: use HMC for these")
        if (size := sum(len(loop) - 1 for loop, _ in staples)) > _MOST_STAPLE_LINKS:
            raise ConfigError(
                f"a link's staples have {size} links in this action, and the heat bath's limit "
                f"is {_MOST_STAPLE_LINKS}: use HMC"
            )
        self._staples, self._groups = staples, _lane_groups(lattice.geometry, staples)
        self.terms = _terms(staples)
        self._engine = lattice.compiled

    @cached_property
    def _parts(self) -> tuple[Pattern, ...]:
        """The patterns that make a sweep, one after the other."""
        if self._engine.parallel_rows:
            return self._lattice.pattern(_colours, self._staples)
        return (self._lattice.pattern(_pattern, self._staples),)

    def run(
        self,
        x: Array,
        beta: float,
        kinds: Sequence[bool],
        keys: np.ndarray,
        weights: Array | None = None,
    ) -> Array:
        """The links after a sweep for each of `kinds`: the heat bath if true, else overrelaxation.

        `keys` [chain, 2] holds the 32-bit keys of the random numbers.
        """
        lattice, engine = self._lattice, self._engine
        passes = list(self._passes(beta, self._parts[0]))

        def forward(inputs: Fields) -> Fields:
            links = engine.array(inputs[0].shape, inputs[0])
            chains, _, width, _ = links.shape
            calls = self.calls(engine, self._parts, links, passes, kinds, keys)
            result = links if weights is None else engine.array(x.shape)
            # The heat bath reunitarises by itself. This call also takes the weights off.
            if weights is not None or not kinds[-1]:
                every_link = lattice.pattern(stencils.link_pattern, 1)
                fields = [links, engine.as_field(np.zeros(0), every_link), result]
                project = stencils.REUNITARISE._replace(widths=(width,))
                calls.append(engine.call(project, every_link, fields, (2,)))
            engine.run(calls, chains)
            return [result]

        joined = x if weights is None else lattice.ops.concat([x, weights], 2)
        return engine.differentiable(forward, forward, [joined], [x.shape])[0]

    def calls(
        self,
        engine: CompiledEngine,
        parts: Sequence[Pattern],
        links: Field,
        passes: Sequence[np.ndarray],
        kinds: Sequence[bool],
        keys: np.ndarray,
    ) -> list[Call]:
        """The kernel calls that update `links` in place, at the rows of patterns of `terms`."""
        calls = []
        for number, random in enumerate(kinds):
            key = [np.c_[keys, np.full(len(keys), number)].astype(np.uint32)] if random else []
            stencil = _stencil(self._staples, random, links.shape[2], False)
            for params, part in product(passes, parts):
                calls.append(engine.call(stencil, part, [links, params, links, *key], (2,)))
        return calls

    def shuffled_overrelaxation(
        self, links: Field, rng: np.random.Generator, backwards: bool
    ) -> list[Call]:
        """The calls of one sweep over `links`, in a random order.

        With the same random numbers, the sweep `backwards` undoes it.
        """
        lattice, engine, way = self._lattice, self._engine, -1 if backwards else 1
        if engine.parallel_rows:
            parts = [self._parts[n] for n in rng.permutation(len(self._parts))[::way]]
        else:
            (usual,), blocks = self._parts, np.arange(lattice.geometry.blocks)
            sites = rng.permuted(blocks.reshape(usual.slices, -1), axis=1)
            rows = (4 * sites[..., None] + np.arange(4)).ravel()
            parts = [replace(usual, table=usual.table[rows[::way]], phases=usual.phases[::way])]
        stencil = _stencil(self._staples, False, 18, backwards)
        passes = list(self._passes(0.0, parts[0]))[::way]  # overrelaxation does not use beta
        every_link = lattice.pattern(stencils.link_pattern, 1)
        in_place = [links, engine.as_field(np.zeros(0), every_link), links]
        return [
            *(
                engine.call(stencil, part, [links, p, links], (2,))
                for p in passes
                for part in parts
            ),
            engine.call(stencils.REUNITARISE, every_link, in_place, (2,)),
        ]

    def _passes(self, beta: float, pattern: Pattern) -> Iterator[np.ndarray]:
        """The parameters of each pass over the lattice. A sweep has one for each group of lanes."""
        for flags in self._groups:
            params = self._engine.as_field(np.full(1 + (not flags.all()), beta), pattern)
            params[:, :, 1:] = flags
            yield params
