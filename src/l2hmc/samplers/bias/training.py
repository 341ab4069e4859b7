"""Training the bias. A step is one cycle of every chain, and a new fit of the potential."""

import logging
from collections.abc import Callable
from typing import TypedDict

import numpy as np

from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.samplers import MOST_STOUT_STEPS
from l2hmc.lattice.lumps import Lumps, Smearing, stout_steps
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array
from l2hmc.samplers.bias import paired
from l2hmc.samplers.bias.free_energy import Fit, ProposalCounts
from l2hmc.samplers.bias.moves import Attempt
from l2hmc.samplers.bias.paired import Settings, Watcher
from l2hmc.samplers.bias.potential import LEVELS, Potential, nearest_level
from l2hmc.samplers.bias.weights import LearnedBias
from l2hmc.samplers.built_in import STEP_COLUMNS, Setup
from l2hmc.samplers.fitting import Fitting
from l2hmc.samplers.hmc.quark_dynamics import SOLVER_COLUMNS, QuarkSettings
from l2hmc.samplers.hmc.tuning import adapted
from l2hmc.samplers.on_host import on_own_arrays
from l2hmc.samplers.protocol import State, Statistics, Transition
from l2hmc.samplers.replicas import replicated
from l2hmc.samplers.starts import SETTLING_STEPS, thermalised
from l2hmc.storage.columns import Column

_log = logging.getLogger(__name__)

# The top of the barrier is a lump of height 0.1, and the rest of the field should lie far below.
_HIGHEST_FLOOR = 0.0125
_FIRST_JUDGED_CLIMBS = 8

COLUMNS = {
    "depth": Column("depth of the potential", per_chain=False),
    "climbs": Column("trips to the top of the barrier and back, so far", per_chain=False),
    "spacing": Column("distance of the sectors in the smeared charge", per_chain=False),
}


class Judged(TypedDict):
    climbs: int
    potential: list[float]


class Progress(TypedDict, total=False):
    """What the training remembers at its present beta. The checkpoint keeps it as JSON."""

    beta: float
    steps: int
    climbs: int
    step_size: float | None
    hmc: list | None  # the `QuarkSettings`
    bottom: int  # as in `Fit`
    top: int | None
    judged: Judged | None  # when the climbs last doubled
    change: float | None  # of the potential, between the last two doublings


class BiasTraining(Fitting):
    """With quarks, `tuned_hmc(beta)` finds the settings of their trajectories."""

    subject = "bias"

    def __init__(
        self,
        setup: Setup,
        learned: LearnedBias,
        config: Config,
        progress: Progress,
        tuned_hmc: Callable[[float], QuarkSettings] | None = None,
    ) -> None:
        super().__init__(setup, config, progress, config.bias.tolerance)
        self._learned, self._progress, self._tuned_hmc = learned, progress, tuned_hmc
        self._pairing, self._keys, self._ranks = learned.pairing, config.bias, setup.ranks
        self.columns = (
            paired.COLUMNS | COLUMNS | STEP_COLUMNS | (SOLVER_COLUMNS if tuned_hmc else {})
        )

    def warm_up(self, state: State, noise: Noise) -> None:
        if "beta" in self._progress and "_was_at_top" in state.extra:
            self._transition(self._progress["beta"]).step(state, self._progress["beta"], noise)

    def _transition(self, beta: float, watcher: Watcher | None = None) -> Transition:
        keys, pairing, bias = self._keys, self._pairing, self._learned.bias
        step_size = (
            keys.step_size or self._progress.get("step_size") or pairing.first_step_size(beta)
        )
        hmc = QuarkSettings(*stored) if (stored := self._progress.get("hmc")) else None
        sweeps = keys.sweeps or pairing.usual_sweeps(bias)
        local = keys.local or pairing.usual_local(bias, sweeps)
        proposals = keys.proposals or pairing.usual_proposals(bias)
        settings = Settings(proposals, 1, step_size, hmc, sweeps, local)
        return pairing.transition(bias, settings, watcher)

    def _cycle(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        progress, seen, climbs = self._progress, ProposalCounts(), list[int]()
        if beta != progress.get("beta") or "_was_at_top" not in state.extra:
            state = self._start_over(state, beta, noise)
        at_top = state.extra["_was_at_top"].astype(bool)

        def watch(attempt: Attempt, accepted: np.ndarray, lumps: Lumps) -> None:
            seen.record(attempt, accepted, lumps.charges())
            path = [
                *(own.before for own in attempt.inner),
                np.where(accepted, attempt.after, attempt.before),
            ]
            if (top := progress["top"]) is None:
                return
            way = 1 if top >= progress["bottom"] else -1
            for level in nearest_level(np.array(path)):
                back = at_top & (way * (level - progress["bottom"]) <= 1)
                climbs.append(back.sum())
                at_top[:] = (at_top & ~back) | (way * (level - top) >= 0)

        state, statistics = self._transition(beta, watch).step(state, beta, noise)
        own = {"climbs": sum(climbs), "acc": statistics["acc"].sum(), "chains": len(at_top)}
        sums = self._ranks.sum_each(vars(seen) | own)
        if progress["step_size"]:
            acceptance = float(sums["acc"] / sums["chains"])
            progress["step_size"] = adapted(progress["step_size"], acceptance, progress["steps"])
        progress["steps"] += 1
        progress["climbs"] += int(sums["climbs"])
        fit = self._learn(sums)
        self._judge(fit)
        found = {
            "depth": -fit.potential.min(),
            "climbs": progress["climbs"],
            "spacing": fit.spacing,
        }
        return State(state.x, state.extra | {"_was_at_top": at_top.astype(int)}), statistics | found

    def _start_over(self, state: State, beta: float, noise: Noise) -> State:
        x = thermalised(state.x, self._pairing.plain, SETTLING_STEPS, beta, noise.at("settle"))
        self._learned.start_over(self._smearing(x))
        if coordinate := self._pairing.coordinate:
            values = []
            for index in range(SETTLING_STEPS):
                x = self._pairing.plain.step(State(x, {}), beta, noise.at("scale", index))[0].x
                values.append(coordinate.values(x))
            # The chains may lie in different sectors, so each has a deviation of its own.
            sums = self._ranks.sum([len(x), np.mean(values, 0).sum(), np.var(values, 0).sum()])
            coordinate.calibrate(sums[1] / sums[0], np.sqrt(sums[2] / sums[0]))
        self._progress.update(
            Progress(beta=beta, steps=0, climbs=0, top=None, change=None, judged=None)
        )
        self._progress["step_size"] = self._pairing.first_step_size(beta)
        self._progress["hmc"] = list(self._tuned_hmc(beta)) if self._tuned_hmc else None
        state = replicated(self._setup.lattice, State(x, {}), 2)
        return State(x, state.extra | {"_was_at_top": np.zeros(len(x), int)})

    def _smearing(self, x: Array) -> Smearing:
        """The given number of stout steps, or else the fewest that leave a low enough floor."""
        given = self._keys.smearing
        for count in [given] if given else range(1, MOST_STOUT_STEPS + 1):
            lumps = self._pairing.lumps(Smearing(stout_steps(count), 0.0), len(x))
            lumps.put(on_own_arrays(self._pairing.lattice, x, self._setup.noise)[0])
            lumps.levels()
            total, chains = self._ranks.sum([lumps.mean_actions().sum(), len(x)])
            if (floor := float(total / chains)) < _HIGHEST_FLOOR:
                break
        _log.info("train: %d stout steps leave a plaquette action of %.3g", count, floor)
        return Smearing(stout_steps(count), floor)

    def _learn(self, seen: dict[str, np.ndarray]) -> Fit:
        """A step counts in proportion to its number, as the first lumps are not typical ones."""
        learned, steps = self._learned, self._progress["steps"]
        for name, sums in vars(learned.counts).items():
            sums[...] = sums * (1 - 1 / steps) + seen[name]
        counts, guess = learned.counts, learned.first_potential
        fit = (
            counts.fit_both_sides(guess)
            if self._pairing.coordinate
            else counts.fit(guess, learned.bias.local)
        )
        # Ranks on different processors could round differently.
        values, *rest = self._ranks.broadcast([fit.potential.tolist(), *fit[1:]])
        fit = Fit(np.array(values), *rest)
        learned.bias = learned.bias._replace(potential=Potential(fit.potential))
        learned.updates += 1
        self._progress.update(Progress(bottom=fit.bottom, top=fit.top))
        return fit

    def _judge(self, fit: Fit) -> None:
        """Each time that the climbs have doubled, finds how far the potential has moved."""
        progress, earlier = self._progress, self._progress["judged"]
        due = 2 * earlier["climbs"] if earlier else _FIRST_JUDGED_CLIMBS
        if progress["climbs"] < due or fit.top is None:
            return
        progress["judged"] = {"climbs": progress["climbs"], "potential": fit.potential.tolist()}
        if earlier:
            low, high = sorted((fit.bottom, fit.top))
            progress["change"] = float(
                np.std((fit.potential - earlier["potential"])[low : high + 1])
            )
            own = self._pairing.coordinate
            _log.info(
                "train: after %d climbs to the height %.2g, the potential is %.1f deep, "
                "and has moved by %.2f. The sectors lie %.2f apart",
                *(
                    progress["climbs"],
                    (own.value_of if own else np.exp)(LEVELS[fit.top]),
                    -fit.potential.min(),
                ),
                *(progress["change"], fit.spacing),
            )
