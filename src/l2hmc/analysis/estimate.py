"""A number with its error."""

import math
from typing import TypedDict

import numpy as np


class Estimate(TypedDict):
    mean: float
    error: float


def estimate(mean: float, error: float) -> Estimate | None:
    if not (math.isfinite(mean) and math.isfinite(error)):
        return None
    return {"mean": float(mean), "error": float(error)}


def ratio(top: Estimate | None, bottom: Estimate | None, factor: float = 1.0) -> Estimate | None:
    """`factor` times the ratio of two independent estimates."""
    if not (top and bottom and top["mean"] and bottom["mean"]):
        return None
    value = factor * top["mean"] / bottom["mean"]
    relative = math.hypot(top["error"] / top["mean"], bottom["error"] / bottom["mean"])
    return estimate(value, abs(value) * relative)


def chain_mean(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over independent chains, on the first axis, and its error: 0 for a single chain."""
    values = np.asarray(values, np.float64)
    present = values == values
    with np.errstate(invalid="ignore"):
        mean = np.nansum(values, 0) / (count := present.sum(0))
        return mean, np.sqrt(np.nansum((values - mean) ** 2, 0) / count / np.maximum(count - 1, 1))


def show(value: Estimate | None) -> str:
    """Rounded to two digits of the error, as in 0.91236(12)."""
    if value is None:
        return "n/a"
    mean, error = value["mean"], value["error"]
    if error <= 0:
        return f"{mean:.6g}"
    decimals = 1 - math.floor(math.log10(float(f"{error:.1e}")))
    if decimals <= 0:
        return f"{round(mean, decimals):.0f}({round(error, decimals):.0f})"
    shown = f"{error:.1f}" if decimals == 1 else f"{error * 10**decimals:.0f}"
    return f"{mean:.{decimals}f}({shown})"
