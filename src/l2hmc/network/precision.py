"""Half precision, which stays inside the networks."""

from l2hmc.ops import Array, Ops


def matmul(ops: Ops, left: Array, right: Array, half: str | None) -> Array:
    """With `half`, the product is taken in that type, and returned in float32."""
    if half is None:
        return left @ right
    return ops.astype(ops.astype(left, half) @ ops.astype(right, half), "float32")
