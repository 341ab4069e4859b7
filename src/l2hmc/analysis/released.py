"""What the first release fixed about its three samplers. No other analysis names a sampler."""

from collections.abc import Mapping
from typing import Any

# `gain` and `break_even_samples` at the top of a summary are those of the first over the second.
LEARNED, BASELINE = "eval", "hmc"

_MOVES = {"winding_acc": "hops accepted", "diffusion_acc": "diffusion accepted"}
_STAGES: dict[str, dict[str, Any]] = {
    LEARNED: {"label": "learned", "tabled": _MOVES, "updates": 0},
    BASELINE: {"label": "HMC", "tabled": _MOVES},
    "winding": {"label": "HMC + winding", "tabled": _MOVES},
}


def described(name: str, stage: Mapping[str, Any]) -> dict[str, Any]:
    """A stage of progress.json, with the entries that version 0.1 did not store."""
    return _STAGES.get(name, {}) | dict(stage)


def winding_entry(samplers: Mapping[str, Any], no_gain: dict[str, Any]) -> dict[str, Any] | None:
    """The summary's own `winding`: that sampler again, with its `gain` over HMC."""
    hop = samplers.get("winding")
    return hop and hop | {"gain": hop["gain_over"].get(BASELINE, no_gain)}
