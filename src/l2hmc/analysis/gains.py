"""Compares samplers by their summaries. `slow` is the observable that they are compared on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from l2hmc.analysis.estimate import Estimate, estimate, ratio

Sampler = Mapping[str, Any]

NO_GAIN = dict.fromkeys(("per_second", "per_force_eval", "per_trajectory"))


def slow_observable(samplers: Mapping[str, Sampler]) -> str:
    """ "Q", or "E" if none of the samplers sees any topology."""
    sees_topology = any(s.get("holds_topology", True) for s in samplers.values())
    return "Q" if sees_topology or not samplers else "E"


def clock_error(turns: Sequence[float], others: Sequence[float]) -> float:
    """The relative error of the ratio of two mean times, from their scatter over the same rounds.

    A drift that both share cancels.
    """
    differences = np.divide(turns, np.mean(turns)) - np.divide(others, np.mean(others))
    return float(differences.std(ddof=1) / math.sqrt(len(turns)))


def compare(sampler: Sampler, other: Sampler, slow: str = "Q") -> dict[str, Any]:
    """The ratios of their effective samples for the same time, forces and draws.

    If only the other one is too slow to be measured, "above" holds lower bounds on them.
    """

    def seconds_per_draw(of: Sampler) -> float:
        return of["seconds"] / (of["chains"] * of["draws"])

    costs = {"per_second": seconds_per_draw(other) / seconds_per_draw(sampler), "per_trajectory": 1}
    if sampler["force_evals"] and other["force_evals"]:
        costs["per_force_eval"] = other["force_evals"] / sampler["force_evals"]
    tau, other_tau = sampler[f"tau_int_{slow}"], other[f"tau_int_{slow}"]
    gain = NO_GAIN | {name: ratio(other_tau, tau, cost) for name, cost in costs.items()}
    if (found := gain["per_second"]) and "turns" in sampler and "turns" in other:
        of_clock = found["mean"] * clock_error(sampler["turns"], other["turns"])
        gain["per_second"] = estimate(found["mean"], math.hypot(found["error"], of_clock))
    if tau and slow == "Q" and "bounds" in other:
        least = other["bounds"]["tau_int_Q_above"] / (tau["mean"] + 2 * tau["error"])
        gain["above"] = NO_GAIN | {name: least * cost for name, cost in costs.items()}
    return gain


def break_even(seconds: float, trained: Estimate | None, other: Estimate | None) -> Estimate | None:
    """The effective samples after which the time saved equals the `seconds` of training.

    The estimates are effective samples per second. It is None unless the saving is significant.
    """
    if not (seconds and trained and other):
        return None
    saved = 1 / other["mean"] - 1 / trained["mean"]
    error = math.hypot(*(rate["error"] / rate["mean"] ** 2 for rate in (trained, other)))
    return ratio(estimate(seconds, 0.0), estimate(saved, error)) if saved > 2 * error else None


def best_other(samplers: Mapping[str, Sampler], name: str, slow: str) -> str | None:
    """The fastest sampler but this one. One without a measured rate counts with its upper bound."""

    def most(other: str) -> float:
        bounds = samplers[other].get("bounds", {}) if slow == "Q" else {}
        return _rate(samplers[other], slow) or bounds.get("ess_Q_per_second_below") or 0.0

    return max((other for other in samplers if other != name), key=most, default=None)


def _rate(sampler: Sampler, slow: str) -> float:
    found = sampler[f"ess_{slow}_per_second"]
    return found["mean"] if found else 0.0


def verdict(samplers: Mapping[str, Sampler], slow: str, train_seconds: float) -> dict | None:
    """The trained sampler, or else the fastest, against the best of the others."""
    if not samplers:
        return None
    name = max(samplers, key=lambda n: (samplers[n]["trained"], _rate(samplers[n], slow)))
    sampler, against = samplers[name], samplers[name]["best_other"]
    rates = [samplers.get(n, {}).get(f"ess_{slow}_per_second") for n in (name, against)]
    return {
        "sampler": name,
        "against": against,
        "gain": sampler["gain_over"].get(against, NO_GAIN),
        "break_even_samples": break_even(train_seconds * sampler["trained"], *rates),
    }
