"""Training the bias. A step is one cycle of every chain, and a new fit of the potential."""

import logging
from typing import Any

import numpy as np

from l2hmc.configs.samplers import MOST_STOUT_STEPS, BiasKeys
from l2hmc.distributed.ranks import Ranks
from l2hmc.lattice.su3.lumps import Lumps, Smearing, stout_steps
from l2hmc.ops import Array
from l2hmc.samplers.bias.moves import Attempt, adapted
from l2hmc.samplers.bias.paired import Paired, Pairing, Settings, Watcher
from l2hmc.samplers.bias.potential import LEVELS, Potential, nearest_level
from l2hmc.samplers.noise import Noise
from l2hmc.samplers.protocol import State, Statistics
from l2hmc.samplers.tempering.replicas import Replicas
from l2hmc.storage.columns import Column
from l2hmc.training.bias.evidence import Evidence, Fit
from l2hmc.training.bias.weights import LearnedBias

_log = logging.getLogger(__name__)

# The top of the barrier is a lump of height 0.1, and the rest of the field should lie far below.
_HIGHEST_FLOOR = 0.0125
_FIRST_JUDGED_CLIMBS = 8

FIT_COLUMNS = {
    "depth": Column("depth of the potential", per_chain=False),
    "climbs": Column("trips to the top of the barrier and back, so far", per_chain=False),
    "spacing": Column("distance of the sectors in the smeared charge", per_chain=False),
}


class BiasLoop:
    """All that its rules remember is in `notes`, which is JSON."""

    def __init__(
        self,
        pairing: Pairing,
        learned: LearnedBias,
        keys: BiasKeys,
        ranks: Ranks,
        notes: dict[str, Any],
    ) -> None:
        self._pairing, self._learned, self._keys = pairing, learned, keys
        self._ranks, self._notes = ranks, notes

    def has_converged(self, beta: float) -> bool:
        """Whether the last doubling of the climbs at this beta left the potential as it was."""
        change = self._notes.get("change")
        return change is not None and self._notes["beta"] == beta and change < self._keys.tolerance

    def transition(self, beta: float, watcher: Watcher | None = None) -> Paired:
        keys, pairing = self._keys, self._pairing
        step_size = keys.step_size or self._notes.get("step_size") or pairing.first_step_size(beta)
        settings = Settings(keys.proposals or pairing.usual_proposals, 1, step_size)
        return pairing.transition(self._learned.bias, settings, watcher)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        notes, seen, climbs = self._notes, Evidence(), list[int]()
        if beta != notes.get("beta"):
            state = self._start_over(state, beta, noise)
        at_top = state.extra["_was_at_top"].astype(bool)

        def watch(attempt: Attempt, accepted: np.ndarray, lumps: Lumps) -> None:
            seen.record(attempt, accepted, lumps.charges())
            if notes["top"] is not None:
                level = nearest_level(np.where(accepted, attempt.after, attempt.before))
                back = at_top & (level <= notes["bottom"] + 1)
                climbs.append(back.sum())
                at_top[:] = (at_top & ~back) | (level >= notes["top"])

        state, statistics = self.transition(beta, watch).step(state, beta, noise)
        own = {"climbs": sum(climbs), "acc": statistics["acc"].sum(), "chains": len(at_top)}
        sums = self._ranks.sum_each(vars(seen) | own)
        if notes["step_size"]:
            acceptance = float(sums["acc"] / sums["chains"])
            notes["step_size"] = adapted(notes["step_size"], acceptance, notes["steps"])
        notes["steps"] += 1
        notes["climbs"] += int(sums["climbs"])
        fit = self._learn(sums)
        self._judge(fit)
        found = {"depth": -fit.potential.min(), "climbs": notes["climbs"], "spacing": fit.spacing}
        return State(state.x, state.extra | {"_was_at_top": at_top.astype(int)}), statistics | found

    def _start_over(self, state: State, beta: float, noise: Noise) -> State:
        if "beta" in self._notes:
            replicas = Replicas(self._pairing.lattice, state)
            self._pairing.settle(replicas, beta, noise)
            state = replicas.state()
        self._learned.start_over(self._smearing(state.x))
        self._notes.update(beta=beta, steps=0, climbs=0, top=None, change=None, judged=None)
        self._notes["step_size"] = self._pairing.first_step_size(beta)
        return State(state.x, state.extra | {"_was_at_top": np.zeros(len(state.x), int)})

    def _smearing(self, x: Array) -> Smearing:
        """The given number of stout steps, or else the fewest that leave a low enough floor."""
        given = self._keys.smearing
        for count in [given] if given else range(1, MOST_STOUT_STEPS + 1):
            lumps = self._pairing.lumps(Smearing(stout_steps(count), 0.0), len(x))
            lumps.put(x)
            lumps.levels()
            total, chains = self._ranks.sum([lumps.mean_actions().sum(), len(x)])
            if (floor := float(total / chains)) < _HIGHEST_FLOOR:
                break
        _log.info("train: %d stout steps leave a plaquette action of %.3g", count, floor)
        return Smearing(stout_steps(count), floor)

    def _learn(self, seen: dict[str, np.ndarray]) -> Fit:
        """A step counts in proportion to its number, as the first lumps are not typical ones."""
        learned, steps = self._learned, self._notes["steps"]
        for name, sums in vars(learned.evidence).items():
            sums[...] = sums * (1 - 1 / steps) + seen[name]
        fit = learned.evidence.fit(learned.first_potential)
        # Ranks on different processors could round differently.
        values, *rest = self._ranks.broadcast([fit.potential.tolist(), *fit[1:]])
        fit = Fit(np.array(values), *rest)
        learned.bias = learned.bias._replace(potential=Potential(fit.potential))
        learned.updates += 1
        self._notes.update(bottom=fit.bottom, top=fit.top)
        return fit

    def _judge(self, fit: Fit) -> None:
        """Each time that the climbs have doubled, finds how far the potential has moved."""
        notes, earlier = self._notes, self._notes["judged"]
        due = 2 * earlier["climbs"] if earlier else _FIRST_JUDGED_CLIMBS
        if notes["climbs"] < due or fit.top is None:
            return
        notes["judged"] = {"climbs": notes["climbs"], "potential": fit.potential.tolist()}
        if earlier:
            notes["change"] = float(
                np.std((fit.potential - earlier["potential"])[fit.bottom : fit.top + 1])
            )
            _log.info(
                "train: after %d climbs to the height %.2g, the potential is %.1f deep, "
                "and has moved by %.2f. The sectors lie %.2f apart",
                *(notes["climbs"], np.exp(LEVELS[fit.top]), -fit.potential.min()),
                *(notes["change"], fit.spacing),
            )
