"""The loss: expected squared jumps of the charge, the plaquettes and the links."""

from l2hmc.configs.training import Loss
from l2hmc.dynamics.metropolis import acceptance
from l2hmc.lattice.protocol import Lattice
from l2hmc.ops import Array, Arrays, Ops

# These keep the reciprocal and the logarithm finite when nothing is accepted.
_MIXED_FLOOR = 1e-4
_LOG_FLOOR = 1e-3
_JUMPS = ("loss_charge", "loss_plaq", "loss_rmse")


def loss_terms(lattice: Lattice, config: Loss, x: Array, proposed: Array, dH: Array) -> Arrays:
    """The batch mean of each term that is switched on, in float64."""
    ops, smooth = lattice.ops, config.charge == "smooth"

    def charge_distance(x: Array, y: Array) -> Array:
        return (lattice.loss_charge(y, smooth) - lattice.loss_charge(x, smooth)) ** 2

    def finite(a: Array) -> Array:
        return ops.where(ops.isfinite(dH), a, ops.zeros_like(a))

    terms = {}
    for name, weight, distance in (
        ("loss_charge", config.charge_weight, charge_distance),
        ("loss_plaq", config.plaq_weight, lattice.plaquette_distance),
        ("loss_rmse", config.rmse_weight, lattice.link_distance),
    ):
        if weight:
            jump = acceptance(ops, dH) * finite(ops.astype(distance(x, proposed), "float64"))
            penalty = weight / (jump + _MIXED_FLOOR) if config.use_mixed_loss else 0.0
            terms[name] = ops.mean(penalty - jump / weight)
    if config.dh_weight:
        # The one term that still has a gradient once the acceptance has collapsed.
        terms["loss_dh"] = config.dh_weight * ops.mean(finite(ops.maximum(dH, 0.0)))
    return terms


def total_loss(ops: Ops, config: Loss, terms: Arrays) -> Array:
    """The logarithm is of the jump terms alone; dH's and users' terms are added as they are."""
    jumps = [term for name, term in terms.items() if name in _JUMPS]
    others = sum(term for name, term in terms.items() if name not in _JUMPS)
    if jumps and config.logarithmic:
        return others - ops.log(_LOG_FLOOR - sum(jumps))
    return others + sum(jumps)
