"""What a run shows, as answers to the three questions that a reader has."""

from collections.abc import Mapping
from typing import Any

from l2hmc.analysis.diagnostics import SIGMAS
from l2hmc.analysis.estimate import show
from l2hmc.analysis.summary import LABELS, every_sampler

Summary = Mapping[str, Any]
_NAMES = {"plaqs": "plaquette", "Q2": "Q²"}


def verdict(summary: Summary) -> dict[str, str]:
    return {
        "Does it agree with the exact values?": _agreement(summary),
        "What is the gain over HMC?": _gain(summary),
        "When does training pay for itself?": _payback(summary),
    }


def _agreement(summary: Summary) -> str:
    samplers, exact = every_sampler(summary), summary["exact"]
    pulls, unmeasured = {}, []
    for name, sampler in samplers.items():
        for key in filter(exact.__contains__, _NAMES):
            label = f"the {_NAMES[key]} of {LABELS[name]}"
            if (found := sampler[key]) and found["error"]:
                pulls[label] = abs(found["mean"] - exact[key]) / found["error"]
            else:
                unmeasured.append(label)
    if samplers and not exact:
        return "None are known for this theory. " + _mutual_agreement(samplers)
    if not pulls:
        return "Nothing has been measured well enough to say."
    worst = max(pulls, key=pulls.__getitem__)
    answer = "No" if pulls[worst] > SIGMAS else "Yes, as far as measured" if unmeasured else "Yes"
    missing = f" Not measured: {', '.join(unmeasured)}." if unmeasured else ""
    largest = f"The largest deviation is {pulls[worst]:.1f} standard errors, in {worst}."
    return f"{answer}. {largest}{missing}"


def _mutual_agreement(samplers: Summary) -> str:
    learned, hmc = (samplers.get(name, {}).get("plaqs") for name in ("eval", "hmc"))
    if not (learned and hmc):
        return "There is no second sampler to check against."
    pull = abs(learned["mean"] - hmc["mean"]) / (learned["error"] ** 2 + hmc["error"] ** 2) ** 0.5
    verb = "disagree" if pull > SIGMAS else "agree"
    return f"The two samplers' plaquettes {verb}: they are {pull:.1f} standard errors apart."


def _gain(summary: Summary) -> str:
    gain, unit = summary["gain"], f"in effective samples of {summary['compared_on']} a second"
    if not {"eval", "hmc"} <= summary["samplers"].keys():
        return "There is none to quote: it needs both the learned sampler and HMC."
    if "above" in gain:
        least = gain["above"]["per_second"]
        return f"More than {least:.3g} times, {unit}. HMC is too slow to measure."
    if not gain["per_second"]:
        return "The run is too short, or its charge too frozen, to measure one."
    fixed = "" if summary["samplers"]["hmc"]["settings"]["tuned"] else " HMC was not tuned."
    hop = summary["winding"] and summary["winding"]["gain"]["per_second"]
    beside = f" A winding hop, which needs no training, gains {show(hop)}." if hop else ""
    return f"{show(gain['per_second'])} times, {unit}.{fixed}{beside}"


def _payback(summary: Summary) -> str:
    if not (seconds := summary["train_seconds"]):
        return "This run trained nothing."
    if even := summary["break_even_samples"]:
        return f"After {show(even)} effective samples. It took {seconds:.0f} s."
    if summary["gain"]["per_second"]:
        return f"Never, as far as this run can tell. It took {seconds:.0f} s."
    return f"That needs a measured gain. It took {seconds:.0f} s."
