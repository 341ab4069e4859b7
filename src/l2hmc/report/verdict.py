"""What a run shows, as answers to the three questions that a reader has."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any

from l2hmc.analysis.diagnostics import SIGMAS
from l2hmc.analysis.estimate import show
from l2hmc.analysis.table import failure_lines, verdict_sentence

Summary = Mapping[str, Any]
_NAMES = {"plaqs": "plaquette", "Q2": "Q²"}
_LEAST_LIKELY = 0.01  # a largest deviation that chance gives less often than this is doubtful


def verdict(summary: Summary) -> dict[str, str]:
    failures = " ".join(failure_lines(summary))
    return ({"Did the run work?": f"No. {failures}"} if failures else {}) | {
        "Does it agree with the exact values?": _agreement(summary),
        "What is the gain?": _gain(summary),
        "When does training pay for itself?": _payback(summary),
    }


def _agreement(summary: Summary) -> str:
    samplers, exact = summary["samplers"], summary["exact"]
    pulls, unmeasured = {}, []
    for sampler in samplers.values():
        for key in filter(exact.__contains__, _NAMES):
            label = f"the {_NAMES[key]} of {sampler['label']}"
            if (found := sampler[key]) and found["error"]:
                pulls[label] = abs(found["mean"] - exact[key]) / found["error"]
            else:
                unmeasured.append(label)
    if samplers and not exact:
        return "None are known for this theory. " + _mutual_agreement(samplers)
    if not pulls:
        return "Nothing has been measured well enough to say."
    worst = max(pulls, key=pulls.__getitem__)
    answer, doubt = _judged(list(pulls.values()), samplers)
    answer += ", as far as measured" * (answer == "Yes" and bool(unmeasured))
    missing = f" Not measured: {', '.join(unmeasured)}." if unmeasured else ""
    largest = f"The largest deviation is {pulls[worst]:.1f} standard errors, in {worst}."
    return f"{answer}. {largest}{doubt}{missing}"


def _judged(pulls: list[float], samplers: Summary) -> tuple[str, str]:
    """The answer for deviations of this many standard errors, and any reason to doubt it."""
    short = [sampler["label"] for sampler in samplers.values() if sampler.get("too_short")]
    doubt = f" The run is too short for the tau_int of {' and '.join(short)},"
    doubt += " so the errors may be too small."
    chance = len(pulls) * math.erfc(max(pulls) / math.sqrt(2))
    if max(pulls) > SIGMAS:
        answer = "No"
    elif chance < _LEAST_LIKELY:
        answer = "Doubtful"
    else:
        answer = "Probably" if short else "Yes"
    return answer, doubt * bool(short)


def _mutual_agreement(samplers: Summary) -> str:
    plaquettes = {s["label"]: s["plaqs"] for s in samplers.values() if s["plaqs"]}
    pulls = {
        f"{first} and {second}": abs(a["mean"] - b["mean"]) / math.hypot(a["error"], b["error"])
        for (first, a), (second, b) in combinations(plaquettes.items(), 2)
    }
    if not pulls:
        return "There is no second sampler to check against."
    pair = max(pulls, key=pulls.__getitem__)
    answer, doubt = _judged(list(pulls.values()), samplers)
    verb = {"No": "disagree", "Doubtful": "may disagree", "Probably": "seem to agree"}.get(
        answer, "agree"
    )
    return (
        f"The samplers' plaquettes {verb}: the largest difference is {pulls[pair]:.1f} "
        f"standard errors, between {pair}.{doubt}"
    )


def _gain(summary: Summary) -> str:
    if len(summary["samplers"]) < 2:
        return "There is none to quote: it needs two samplers."
    other = summary["samplers"][summary["verdict"]["against"]]
    untuned = "settings" in other and not other["settings"]["tuned"]
    return f"Here {verdict_sentence(summary)}" + f" {other['label']} was not tuned." * untuned


def _payback(summary: Summary) -> str:
    if not (seconds := summary["train_seconds"]):
        return "This run trained nothing."
    judged = summary["verdict"]
    if judged and (even := judged["break_even_samples"]):
        return f"After {show(even)} effective samples. It took {seconds:.0f} s."
    if judged and judged["gain"]["per_second"]:
        return f"Never, as far as this run can tell. It took {seconds:.0f} s."
    return f"That needs a measured gain. It took {seconds:.0f} s."
