"""Finds the settings of tempering that are left open."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from l2hmc.lattice.topology import energy_and_charge
from l2hmc.lattice.wilson_flow import flow_step
from l2hmc.samplers.pilot import Pilot, Tuning
from l2hmc.samplers.protocol import Context, Transition
from l2hmc.samplers.tempering.boundary import BoundaryTempering, Settings
from l2hmc.samplers.tempering.ladder import Ladder

_FIRST_REPLICAS, _FIRST_ROUNDS, _FEWEST_PASSES = 16, 8, 3
_MOST_ROUNDS = _MOST_CYCLES = 10**4
_FLOW_STEP = 0.15
_FEWEST_CHANGES = 30
# The time is cut into this many equal shares: two for the first ladder, and the rest for trials.
_SHARES = 9


class _Trial(NamedTuple):
    """The changes of charge that the replicas brought to rung 0, in seconds of updating."""

    settings: Settings
    changes: float
    seconds: float

    def lead_over(self, other: "_Trial") -> float:
        """How much higher its rate is, less two standard errors."""
        error = math.hypot(*(math.sqrt(trial.changes) / trial.seconds for trial in (self, other)))
        return self.changes / self.seconds - other.changes / other.seconds - 2 * error


class Tuner:
    """All ranks tune together, and reach the same settings."""

    def __init__(
        self,
        boundary: BoundaryTempering,
        given: dict[str, Any],
        tuning: Tuning,
        context: Context,
        most_replicas: int,
    ) -> None:
        self._boundary, self._given, self._ranks = boundary, given, tuning.ranks
        self._share = tuning.seconds / _SHARES
        self._most_replicas = self._ranks.broadcast(most_replicas)
        self._pilot = Pilot(tuning, context, boundary.heat_bath)

    def best(self) -> Settings:
        usual = self._balanced(self._given["defect"] or self._usual_side(), 2 * self._share)
        settings = self._raced(usual)

        def draw(cycles: int) -> Transition:
            return self._boundary.transition(settings._replace(cycles=cycles))

        self._pilot.restart(draw(1))
        cycles = self._given["cycles"] or self._pilot.enough_repeats(draw, _MOST_CYCLES)
        return settings._replace(cycles=cycles)

    def for_trajectories(self) -> tuple[int, list[float]]:
        """The side and the ladder, if each replica costs as much as any other."""
        side = self._given["defect"] or self._usual_side()
        return side, self._given["ladder"] or self._even_ladder(side, 2 * self._share, False)

    def _usual_side(self) -> int:
        """In four dimensions, half the flow's radius sqrt(8 t0), which is about 0.25 fm."""
        lattice, x = self._boundary.lattice, self._pilot.links
        most, side, flowed = max(1, min(lattice.shape[1:]) // 3), 2, 0.0
        # With that many colours, the replicas stall halfway up the ladder of a larger defect.
        if not (lattice.group.abelian or lattice.group.bulk_transition):
            while side < most:
                x, flowed = flow_step(lattice, x, _FLOW_STEP), flowed + _FLOW_STEP
                energy = lattice.ops.to_numpy(energy_and_charge(lattice, x)[0]).mean()
                if flowed**2 * self._ranks.mean(energy) >= lattice.group.flow_level:
                    break
                side = max(2, round(math.sqrt(8 * flowed) / 2))
        return min(side, most)

    def _balanced(self, side: int, seconds: float) -> Settings:
        """Settings in which the block's rounds take as long as the full updates.

        Whichever of the two limits the changes of charge, that loses at most half.
        """
        ladder = self._given["ladder"] or self._even_ladder(side, seconds)
        if local := self._given["local"]:
            return Settings(side, ladder, local, 1)
        self._pilot.restart(self._boundary.transition(Settings(side, ladder, 2, 1)))

        def timed(local: int, cycles: int) -> float:
            transition = self._boundary.transition(Settings(side, ladder, local, cycles))
            return float(self._ranks.mean(min(self._pilot.timed(transition) for _ in range(2))))

        # A step has a fixed cost, so both times are differences, over enough work to stand out.
        short, rounds = timed(2, 1), 16
        long = timed(rounds, 1)
        a_full_update = (timed(2, 8) - long) / 7
        while long < 2 * short and rounds < _MOST_ROUNDS:
            long = timed(rounds := 4 * rounds, 1)
        a_round = max(long - short, long / 4) / (rounds - 2)
        local = np.clip(round(a_full_update / a_round), 2, _MOST_ROUNDS)
        return Settings(side, ladder, int(local), 1)

    def _even_ladder(self, side: int, seconds: float, in_lanes: bool = True) -> list[float]:
        """Each pass measures the swap rates and evens them out, over twice the rounds."""
        block, pilot, rounds = self._boundary.block(side), self._pilot, _FIRST_ROUNDS
        size = self._given["replicas"] or min(_FIRST_REPLICAS, self._most_replicas)
        factors, running = np.linspace(1, 0, size).tolist(), 0
        deadline = time.perf_counter() + seconds
        while True:
            transition = self._boundary.transition(Settings(side, factors, rounds, 1))
            if running != len(factors):
                running = len(factors)
                pilot.restart(transition)
                pilot.step(transition)  # the block needs some rounds to feel its factor
            started = time.perf_counter()
            rates = self._ranks.mean(pilot.step(transition)["swap_acc"].mean(-1))
            ladder, now = Ladder.measured(factors, rates), time.perf_counter()
            last = self._ranks.any(now + 2 * (now - started) > deadline or rounds > _MOST_ROUNDS)
            if last and rounds >= _FIRST_ROUNDS * 2 ** (_FEWEST_PASSES - 1):
                shared = (block.lanes, pilot.own_chains, block.threads) if in_lanes else (1, 1, 1)
                size = self._given["replicas"] or ladder.best_size(self._most_replicas, *shared)
                return ladder.even(self._ranks.broadcast(size))
            # Rates near a half measure the distances best. The pilot's ladder only ever grows.
            wanted = min(math.ceil(ladder.distances[-1] / 0.7) + 1, self._most_replicas)
            grows = not self._given["replicas"] and wanted > 1.3 * len(factors)
            factors, rounds = ladder.even(wanted if grows else len(factors)), 2 * rounds

    def _raced(self, usual: Settings) -> Settings:
        """Tries the neighbouring sides, and then other shares, if Q changes often enough to judge.

        A choice stays unless another brings more changes a second, by two standard errors.
        """
        sides = [usual.defect + step for step in (-1, 1) if not self._given["defect"]]
        shares = [factor for factor in (1 / 3, 3) if not self._given["local"]]
        if not (sides or shares) or (best := self._trial(usual)).changes < _FEWEST_CHANGES:
            return usual
        fitting = [side for side in sides if 1 <= side <= min(self._boundary.lattice.shape[1:])]
        best = self._winner(best, [self._balanced(side, self._share) for side in fitting])
        counts = {max(2, round(factor * best.settings.local)) for factor in shares}
        others = [best.settings._replace(local=n) for n in sorted(counts - {best.settings.local})]
        return self._winner(best, others).settings

    def _winner(self, holder: _Trial, others: list[Settings]) -> _Trial:
        trials = [trial for trial in map(self._trial, others) if trial.lead_over(holder) > 0]
        return max(trials, key=lambda trial: trial.lead_over(holder), default=holder)

    def _trial(self, settings: Settings) -> _Trial:
        """Only the second half counts, as the replicas need the first to spread out."""
        cycles = math.ceil(len(settings.ladder) / settings.local)
        pilot, transition = self._pilot, self._boundary.transition(settings._replace(cycles=cycles))
        pilot.restart(transition)
        known = np.repeat(pilot.measure()["intQ"][:, None], len(settings.ladder), 1)
        deadline, steps = time.perf_counter() + self._share, list[tuple[int, float]]()
        while not steps or not self._ranks.any(time.perf_counter() > deadline):
            started = time.perf_counter()
            periodic = pilot.step(transition)["rung"].T == 0
            seconds, charges = time.perf_counter() - started, pilot.measure()["intQ"]
            steps.append((int(np.sum(known[periodic] != charges)), seconds))
            known[periodic] = charges
        changes, seconds = self._ranks.sum(np.sum(steps[len(steps) // 2 :], 0))
        return _Trial(settings, changes, seconds)
