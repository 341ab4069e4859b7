"""The pattern of a stencil on one rank's part of a lattice, with the strips that it exchanges.

A rank runs the rows of its own strips. It also repeats those rows of its neighbours that write to
its strips, so that each of its entries gets all its terms in the order of the whole lattice.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from l2hmc.kernels.cpu.split import Halo, Plan, SplitPattern
from l2hmc.kernels.stencil import STRIP, Operand, Pattern, Shuffle, Stencil, rows_of
from l2hmc.lattice.strips import Rows, Strips


def _stretches(strips: np.ndarray, owners: np.ndarray) -> list[np.ndarray]:
    """These strips in groups that follow one another and have one owner."""
    breaks = (np.diff(strips) > 1) | (np.diff(owners[strips]) != 0)
    return np.split(strips, np.flatnonzero(breaks) + 1) if len(strips) else []


@dataclass(frozen=True, eq=False)
class GhostPattern(SplitPattern):
    strips_of: Strips
    rows: Rows
    shuffle: Shuffle | None = None
    _plans: dict[tuple, Plan] = field(default_factory=dict)

    def _covers_once(self, operand: Operand) -> bool:
        places = [term[column] for term in self.rows.terms for column in operand.columns]
        if STRIP in operand.columns or (self.rows.parity is not None and not places[0].one_parity):
            return False
        return sorted(place.which for place in places) == list(range(places[0].per_site))

    def shuffled(self, shuffle: Shuffle) -> "GhostPattern":
        return replace(self, shuffle=shuffle)

    def plan(self, stencil: Stencil) -> Plan:
        if (plan := self._plans.get(key := (stencil.reads, stencil.writes))) is None:
            plan = self._plans[key] = self._plan(*key)
        if shuffle := self.shuffle:
            return plan._replace(
                interior=plan.interior.shuffled(shuffle), rest=plan.rest.shuffled(shuffle)
            )
        return plan

    def _targets(self, operand: Operand) -> np.ndarray:
        """The strip that each row names in a field of the lattice: [term, strip, column]."""
        layout, terms = self.strips_of, self.rows.terms
        columns = [n for n in operand.columns if n >= 0 and not terms[0][n].by_slice]
        found = [[layout.neighbours(term[n].offset) for n in columns] for term in terms]
        return np.array(found, int).reshape(len(terms), len(columns), layout.count).swapaxes(1, 2)

    def _plan(self, reads: tuple[Operand, ...], writes: tuple[Operand, ...]) -> Plan:
        layout, owners, me = self.strips_of, self.strips_of.owners, self.strips_of.rank
        targets = [self._targets(operand) for operand in (*reads, *writes)]
        written, chosen = np.concatenate(targets[len(reads) :], 2), layout.chosen(self.rows)

        def runs_on(rank: int) -> np.ndarray:
            """[term, strip]."""
            return chosen & ((owners == rank) | (owners[written] == rank).any(2))

        def ghosts_of(rank: int) -> list[np.ndarray]:
            """Of each operand."""
            running = runs_on(rank)
            named = (np.unique(own[running]) for own in targets)
            return [strips[owners[strips] != rank] for strips in named]

        every = [ghosts_of(rank) for rank in range(owners.max() + 1)]
        order = np.r_[layout.own, np.unique(np.concatenate(every[me]))]
        numbers = np.zeros(layout.count, int)
        numbers[order] = np.arange(len(order))
        # Ghosts of one operand lie between those of others, so equal halos need equal lists of all.
        names = tuple(np.unique(np.concatenate(own)).tobytes() for own in every)
        halos, sizes = list[Halo | None](), []
        for n, operand in enumerate((*reads, *writes)):
            each = self.size(operand) // len(layout.own)
            sizes.append(each * int(numbers[every[me][n]].max(initial=-1) + 1))

            def entries(strips: np.ndarray, each: int = each) -> range:
                return range(each * numbers[strips[0]], each * (numbers[strips[-1]] + 1))

            wanted = [
                (rank, a) for rank, own in enumerate(every) for a in _stretches(own[n], owners)
            ]
            sends = tuple((rank, entries(a)) for rank, a in wanted if owners[a[0]] == me)
            receives = tuple((int(owners[a[0]]), entries(a)) for rank, a in wanted if rank == me)
            name = hash((names, tuple(own[n].tobytes() for own in every)))
            halos.append(Halo(sends, receives, name) if wanted else None)

        running, read = runs_on(me), np.concatenate([written[..., :0], *targets[: len(reads)]], 2)
        waits = (running & (owners[read] != me).any(2)).any(0)
        strips, table, runs = layout.table(self.rows, running, numbers)
        is_early = _may_run_first(runs, waits[strips])
        interior, rest = (
            Pattern(table[rows_of(runs, a)], runs[a], self.strips, self.entries, self.shifted)
            for a in (np.flatnonzero(is_early), np.flatnonzero(~is_early))
        )
        return Plan(interior, rest, halos[: len(reads)], sizes, owners == me)


def _may_run_first(runs: np.ndarray, waits: np.ndarray) -> np.ndarray:
    """The runs that need no ghost, and that follow no run which does."""
    if not waits.any():
        return ~waits
    first = runs[waits][0]["phase"]
    own_phase = waits & (runs["phase"] == first)
    in_a_free_slice = ~np.isin(runs["slice"], runs["slice"][own_phase])
    is_free = in_a_free_slice | (~waits & (runs["colour"] <= runs["colour"][own_phase].min()))
    return (runs["phase"] < first) | ((runs["phase"] == first) & is_free)
