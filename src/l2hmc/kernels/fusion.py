"""A drift and the kick after it, as one pass over the fields.

A drift of little arithmetic only waits for the memory. So each row of the kick also drifts a few
links that later rows will need. The rows must then run in their order, on one thread.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from l2hmc.kernels.stencil import MASK_BITS, Operand, Pattern, Stencil, listed_pattern
from l2hmc.ops.scalars import Arithmetic, Scalars


class Fusion(NamedTuple):
    """The stencil overwrites x and adds to v. Its first parameter is the drift's step."""

    first_drifts: Pattern
    stencil: Stencil
    both: Pattern
    last_kicks: Pattern


@lru_cache(8)
def fused(drift: Stencil, kick: Stencil, pattern: Pattern) -> Fusion | None:
    """None unless the kick's rows reach every link, and the lattice is large enough."""
    (links, *constants), size = kick.reads, pattern.entries[0]
    rows = pattern.table[np.argsort(pattern.table[:, -1], kind="stable"), :-1] >> MASK_BITS
    count = len(links.columns)
    entries, first_cells = np.unique(rows[:, links.columns], return_index=True)
    order, each = entries[np.argsort(first_cells)], max(size // len(rows), 1)
    # Row r drifts the links order[lead + each r:][:each], and none of these may be its own.
    lead = int(np.max(np.arange(len(order)) + 1 - each * (np.sort(first_cells) // count)))
    lead += (size - lead) % each
    shared = (size - lead) // each
    if len(entries) < size or not 0 < shared < len(rows):
        return None
    ahead = tuple(range(rows.shape[1], rows.shape[1] + each))

    def both(arithmetic: Arithmetic, inputs: list[Scalars], params: Scalars) -> list[Scalars]:
        pairs = zip(inputs[count:][:each], inputs[count + each :][:each], strict=True)
        moved = [drift.function(arithmetic, list(pair), params[:1])[0] for pair in pairs]
        return moved + kick.function(
            arithmetic, [*inputs[:count], *inputs[count + 2 * each :]], params[1:]
        )

    reads = (Operand(links.width, links.columns + ahead), Operand(drift.reads[1].width, ahead))
    return Fusion(
        listed_pattern(order[:lead, None], size),
        Stencil(both, (*reads, *constants), (Operand(links.width, ahead), *kick.writes)),
        listed_pattern(np.c_[rows[:shared], order[lead:].reshape(shared, each)], size),
        listed_pattern(rows[shared:], size),
    )
