"""Whether the replicas of a tempered sampler have forgotten the charge that they started with."""

from typing import Any

import numpy as np

from l2hmc.analysis.replicas import jumps_to_forget


def has_forgotten(notes: dict[str, Any], charges: np.ndarray, rungs: np.ndarray) -> bool:
    """Takes one more draw's charges [chain] and rungs [replica, chain]. `notes` keeps the rest."""
    seen = np.array(notes.get("charges", np.full(rungs.shape, None)), np.float64)
    drawn = (rungs.argmin(0), np.arange(len(charges)))
    notes["jumps"] = notes.get("jumps", 0.0) + float(np.nansum((seen[drawn] - charges) ** 2))
    seen[drawn] = charges
    notes["charges"] = np.where(np.isnan(seen), None, seen).tolist()  # type: ignore[call-overload]
    return notes["jumps"] >= jumps_to_forget(seen.size, float(np.nanmean(seen**2)))
