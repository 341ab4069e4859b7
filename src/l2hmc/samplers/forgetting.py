"""Whether the replicas of a tempered sampler have forgotten the charge that they started with."""

from typing import Any

import numpy as np

from l2hmc.analysis.replicas import jumps_to_forget


def has_forgotten(seen_so_far: dict[str, Any], charges: np.ndarray, rungs: np.ndarray) -> bool:
    """Takes one more draw's charges [chain] and rungs [replica, chain]. `seen_so_far` is JSON."""
    seen = np.array(seen_so_far.get("charges", np.full(rungs.shape, None)), np.float64)
    drawn = (rungs.argmin(0), np.arange(len(charges)))
    seen_so_far["jumps"] = seen_so_far.get("jumps", 0.0) + float(
        np.nansum((seen[drawn] - charges) ** 2)
    )
    seen[drawn] = charges
    seen_so_far["charges"] = np.where(np.isnan(seen), None, seen).tolist()  # type: ignore[call-overload]
    return seen_so_far["jumps"] >= jumps_to_forget(seen.size, float(np.nanmean(seen**2)))
