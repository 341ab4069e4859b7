"""Periodic convolution and pooling of fields [channel, *lattice, chain], in any dimension."""

from l2hmc.network.precision import matmul
from l2hmc.ops import Array, Ops


def convolve(
    ops: Ops, field: Array, kernel: Array, bias: Array, size: int, half: str | None = None
) -> Array:
    """`kernel` is [filter, channel * size^dimensions], and `bias` [filter, 1]."""
    for axis in range(1, len(field.shape) - 1):
        field = ops.concat([ops.roll(field, size // 2 - tap, axis) for tap in range(size)])
    mixed = matmul(ops, kernel, ops.reshape(field, (field.shape[0], -1)), half) + bias
    return ops.reshape(mixed, (kernel.shape[0], *field.shape[1:]))


def pooled_extent(extent: int, size: int) -> int:
    return -(-extent // size)


def max_pool(ops: Ops, field: Array, size: int) -> Array:
    """The last window wraps around where `size` does not divide an extent."""
    for axis in range(1, len(field.shape) - 1):
        shape = tuple(field.shape)
        windows = pooled_extent(shape[axis], size)
        if windows * size != shape[axis]:
            field = ops.take(field, [site % shape[axis] for site in range(windows * size)], axis)
        split = (*shape[:axis], windows, size, *shape[axis + 1 :])
        field = ops.max(ops.reshape(field, split), axis + 1)
    return field
