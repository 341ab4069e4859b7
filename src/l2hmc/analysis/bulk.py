"""Chains that lie on the wrong side of the bulk transition. They sample no equilibrium."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from l2hmc.groups import GROUPS

# A smaller lattice has no transition: its chains go back and forth.
_SMALLEST_EXTENT = 4


def wrong_phase(record: Mapping[str, Any], history: xr.Dataset) -> str | None:
    """Why the draws are no sample of the run's theory, if a chain spent any in the other phase.

    `record` is the content of progress.json. Just below the transition either phase is allowed,
    but not chains that each keep to a different one.
    """
    group, beta, plaquettes = GROUPS[record["group"]], record["beta"], history["plaqs"].values
    bulk, has_room = group.bulk_transition, min(record["latvolume"]) >= _SMALLEST_EXTENT
    if not (bulk and has_room and record["is_wilson"] and beta is not None):
        return None
    ordered, disordered = (
        np.any(side, 1) for side in (plaquettes > bulk.plaquette, plaquettes < bulk.plaquette)
    )
    where = f"the bulk transition of {group.title}, which is near beta {bulk.beta:g}"
    if bulk.metastable <= beta <= bulk.beta:
        if ordered.all() or disordered.all():
            return None
        mend = "Use a beta further from it."
        return f"its chains keep to different sides of {where}, and give no estimates. {mend}"
    wrong, start = (disordered, "cold") if beta > bulk.beta else (ordered, "hot")
    if not wrong.any():
        return None
    return (
        f"{wrong.sum()} of its {len(wrong)} chains have draws on the wrong side of {where}, so it "
        f"gives no estimates. Use start={start}, or thermalise for longer."
    )
