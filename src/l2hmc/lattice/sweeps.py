"""Sweeps of the heat bath and of overrelaxation, for any action of closed paths.

A sweep updates each link from its staples, always on a compiled engine. On a CPU it visits the
strips in order. On a GPU it takes one colour after the other: links of one colour share no loop,
and are updated at once.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import count
from operator import add

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.kernels import philox
from l2hmc.kernels.compiled import Call, Field, Fields
from l2hmc.kernels.recording import operations
from l2hmc.kernels.stencil import MASK_BITS, Pattern, Shuffle, independent_runs
from l2hmc.lattice import stencils
from l2hmc.lattice.actions import Action
from l2hmc.lattice.geometry import Geometry, Place
from l2hmc.lattice.loop_action import LoopAction
from l2hmc.lattice.staples import (
    UpdateKind,
    neighbourhood,
    open_factors,
    overrelaxation_where,
    staples_of,
    update,
)
from l2hmc.lattice.stencils import Weights
from l2hmc.ops import Array
from l2hmc.ops.protocol import Spec


@lru_cache(4)
def _colours(whole: Pattern, parallel: tuple[tuple[int, ...], ...]) -> tuple[Pattern, ...]:
    """The rows in groups within which no row reads the link of another.

    `parallel` has, for each direction, the columns of the links that point the same way.
    """
    groups = []
    for mu, columns in enumerate(parallel):
        rows = whole.table[mu :: len(parallel)]
        blocks = (rows[:, columns] >> MASK_BITS) // len(parallel)
        colour = [-1] * len(rows)
        for own, *others in blocks.tolist():
            taken = {colour[other] for other in others}
            colour[own] = next(n for n in count() if n not in taken)
        of_rows = np.array(colour)[blocks[:, 0]]
        groups += [rows[of_rows == n] for n in range(max(colour) + 1)]
    for rows in groups:
        rows[:, -1] = 0
    return tuple(
        replace(whole, table=rows, runs=independent_runs(1, len(rows)), strips=1) for rows in groups
    )


def _lane_groups(geometry: Geometry, terms: Sequence[Sequence[Place]]) -> np.ndarray:
    """Flags [group, lane] of the lanes that may move together, because they share no loop.

    It refuses a lattice so small that a link lies in one of its own staples.
    """
    parallel = [
        place.offset for own, *others in terms for place in others if place.which == own.which
    ]
    blocks, lanes = geometry.strips.locate(np.transpose(parallel))
    masks = set(lanes[blocks == 0].tolist())  # these lie in the link's own block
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


class Sweeps:
    """It refuses an action for which the distribution of a single link is not known."""

    def __init__(self, action: Action) -> None:
        if not isinstance(action, LoopAction):
            raise ConfigError("the heat bath cannot sample an action term with a _target_: use HMC")
        self.action, self.lattice, dimensions = action, action.lattice, len(action.lattice.shape)
        self.staples = staples_of(action.loops, dimensions)
        # For a link in each direction, the places that its update reads.
        self.terms = [neighbourhood(self.staples, dimensions, mu) for mu in range(dimensions)]
        self._groups = _lane_groups(self.lattice.geometry, self.terms)
        self._engine = self.lattice.compiled

    def _pattern(self, only: tuple[int, ...] = ()) -> Pattern:
        geometry, count = self.lattice.geometry, len(self.terms)
        factors = [[geometry.of_slice(mu, count)] * self.lattice.is_open for mu in range(count)]
        return geometry.pattern(list(map(add, self.terms, factors)), numbered=True, only=only)

    @cached_property
    def _phases(self) -> dict[tuple[int, ...], Pattern]:
        return {only: self._pattern(only) for only in self.lattice.geometry.parts(self.terms)}

    @cached_property
    def _parts(self) -> tuple[Pattern, ...]:
        """The patterns that make a sweep, one after the other."""
        if self.lattice.geometry.partition:  # ranks exchange the new links between two
            return tuple(self._phases.values())
        whole = self._pattern()
        if not self._engine.parallel_rows:
            return (whole,)
        ways = [[place.which for place in term] for term in self.terms]
        return _colours(
            whole, tuple(tuple(n for n, nu in enumerate(w) if nu == w[0]) for w in ways)
        )

    @cached_property
    def _open_factors(self) -> np.ndarray:
        return open_factors(self.staples, self.lattice.shape)

    def _passes(self, beta: float, links: Field) -> list[np.ndarray]:
        """The parameters of each pass over the lattice. A sweep has one for each group of lanes."""
        if len(self._groups) == 1:
            return [self._engine.params([beta], links)]
        passes = [self._engine.params([beta, 0], links) for _ in self._groups]
        for params, flags in zip(passes, self._groups, strict=True):
            params[:, :, 1] = flags
        return passes

    def _calls(
        self,
        kind: UpdateKind,
        parts: Sequence[Pattern],
        reads: Fields,
        passes: Fields,
        key: Field = None,
    ) -> list[Call]:
        weights: Weights = "loop" if self.lattice.is_open else "links" if reads[1:] else "none"
        stencil = update(self.lattice.group, self.staples, kind, weights)
        return [
            self._engine.call(stencil, part, reads, reads[:1], params, (0,), key)
            for params in passes
            for part in parts
        ]

    def projection(self, links: Field) -> Call:
        """It removes the rounding errors that overrelaxation leaves."""
        every_link = self.lattice.geometry.entrywise(len(self.terms))
        return self._engine.call(
            stencils.project(self.lattice.group), every_link, [links], [links], stores=(0,)
        )

    def run(self, x: Array, beta: float, kinds: Sequence[bool], key: np.ndarray) -> Array:
        """The links after a sweep for each of `kinds`: the heat bath if true, else overrelaxation.

        `key` is a `Lattice.key_field`, and each sweep counts as another call of it.
        """
        engine, weights, lattice = self._engine, self.action.weights, self.lattice
        if lattice.is_open:
            weights = (lattice.for_chains(lattice.slice_field(self._open_factors), x),)
        heat = np.array(kinds)[:, None].repeat(len(self._groups) * len(self._parts), 1)
        # The heat bath removes the rounding errors itself.
        active = np.c_[heat, ~heat, ~heat[:, 0] * (np.arange(len(kinds)) == len(kinds) - 1)]

        def listing(key: Field, *fields: Field) -> list[Call]:
            reads, passes = fields[: 1 + len(weights)], fields[1 + len(weights) :]
            return [
                *self._calls("heat bath", self._parts, reads, passes, key),
                *self._calls("overrelaxation", self._parts, reads, passes),
                self.projection(reads[0]),
            ]

        def forward(inputs: Fields) -> Fields:
            reads = list(map(engine.working_copy, inputs))
            keys = engine.working_copy(key)[None].repeat(len(kinds), 0)
            keys[:, :, :, philox.CALL] = np.arange(len(kinds))[:, None, None, None]
            fields = [keys, *reads, *self._passes(beta, reads[0])]
            engine.run_rows((self.staples, self._parts), listing, fields, active)
            return [engine.restored(reads[0], inputs[0].shape[-1])]

        return engine.differentiable(
            forward, forward, [x, *weights], [Spec(x.shape, engine.dtype)]
        )[0]

    def shuffled_overrelaxation(
        self, links: Field, rng: np.random.Generator, backwards: bool, moving: Field = None
    ) -> list[Call]:
        """The calls of one sweep over `links`, in a random order.

        With the same random numbers, the sweep `backwards` undoes it. A field `moving` flags
        the only links that change.
        """
        way, directions = -1 if backwards else 1, len(self.terms)
        if self._engine.parallel_rows:
            parts = [self._parts[n] for n in rng.permutation(len(self._parts))[::way]]
        else:
            strips = self.lattice.geometry.strips
            phases, colours = (way * rng.permutation(n) for n in (strips.box[0], strips.a_slice))
            rows = directions * rng.permutation(strips.blocks)[:, None] + np.arange(directions)
            order = sorted(self._phases, key=lambda only: (phases[only[0]], *colours[[*only[1:]]]))
            parts = [self._phases[a].shuffled(Shuffle(colours, rows.ravel()[::way])) for a in order]
        kind: UpdateKind = "inverse overrelaxation" if backwards else "overrelaxation"
        passes = self._passes(0.0, links)[::way]  # overrelaxation does not use beta
        if moving is None:
            return self._calls(kind, parts, [links], passes)
        stencil = overrelaxation_where(self.lattice.group, self.staples, backwards, 0)
        return [
            self._engine.call(stencil, part, [links, moving], [links], params, (0,))
            for params in passes
            for part in parts
        ]

    def work(self) -> float:
        """The operations of one sweep of overrelaxation of one chain."""
        stencil = update(self.lattice.group, self.staples, "overrelaxation")
        return operations(stencil, 1) * len(self.terms) * self.lattice.geometry.volume
