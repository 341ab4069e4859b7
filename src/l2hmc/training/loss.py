"""The loss: expected squared jumps of the charge, the plaquettes and the links."""

from l2hmc.configs.schema.training import Loss
from l2hmc.observables.differentiable import Differentiable
from l2hmc.ops import Array, Arrays, Ops
from l2hmc.samplers.metropolis import acceptance

# These keep the reciprocal and the logarithm finite when nothing is accepted.
_MIXED_FLOOR = 1e-4
_LOG_FLOOR = 1e-3
# A jump of one unit changes either differentiable charge by this much. Jumps of two would
# score higher, but never change whether the charge is even.
_AIM = (0.7, 1.1)
_JUMPS = ("loss_charge", "loss_plaq", "loss_rmse")


def loss_terms(
    lattice: Differentiable, config: Loss, x: Array, proposed: Array, dH: Array
) -> Arrays:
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


def shift_jump(lattice: Differentiable, config: Loss, x: Array, shifted: Array) -> Array:
    """`shift_dQ`: the batch mean of what the shift alone adds to the charge."""
    before, after = (
        lattice.loss_charge(links, config.charge == "smooth") for links in (x, shifted)
    )
    return lattice.ops.mean(lattice.ops.astype(after - before, "float64"))


def whole_losses(ops: Ops, config: Loss, terms: Arrays) -> Arrays:
    """Adds `loss`, and whatever else is not linear in the means of the whole batch.

    The logarithm is of the jump terms alone; the others are added as they are.
    """
    if "shift_dQ" in terms:
        # No accepted jump leads a shift over the barrier between two charges, so this ignores the
        # acceptance. It vanishes once the shift changes the charge by one unit.
        along = terms["shift_dQ"]
        miss = ops.maximum(_AIM[0] - along, 0.0) + ops.maximum(along - _AIM[1], 0.0)
        terms = terms | {"loss_aim": config.aim_weight * miss**2}
    jumps = [term for name, term in terms.items() if name in _JUMPS]
    others = sum(
        term for name, term in terms.items() if name.startswith("loss_") and name not in _JUMPS
    )
    if jumps and config.logarithmic:
        return terms | {"loss": others - ops.log(_LOG_FLOOR - sum(jumps))}
    return terms | {"loss": others + sum(jumps)}
