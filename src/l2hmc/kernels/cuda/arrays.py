"""Fields in a GPU's memory. The framework allocates that, so both draw on one pool."""

import math
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, Self

import numpy as np

from l2hmc.kernels.cuda.driver import Gpu, gpu_holding
from l2hmc.ops import Array, Ops


class Memory:
    """Makes the fields of one type on the device of `ops`."""

    def __init__(self, ops: Ops, dtype: str) -> None:
        self.ops, self.dtype = ops, np.dtype(dtype)
        self._first, address = ops.located(ops.empty((1,), dtype))
        self.gpu: Gpu = gpu_holding(address)

    def view(self, array: Array) -> "DeviceArray":
        """The array in this memory's type."""
        owner, address = self.ops.located(self.ops.astype(array, self.dtype.name))
        return DeviceArray(self, owner, address, tuple(owner.shape))

    def empty(self, shape: tuple[int, ...]) -> "DeviceArray":
        return self.view(self.ops.empty(shape, self.dtype.name))

    def holding(self, data: np.ndarray) -> "DeviceArray":
        """A copy of the bytes of an array of any type."""
        data = np.ascontiguousarray(data)
        stored = self.empty((data.nbytes // self.dtype.itemsize + 1,))
        self.gpu.copy(stored.address, data.ctypes.data, data.nbytes)
        return stored


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """It has the few operations of a NumPy array that the callers of an engine use.

    Indices are integers, for the leading axes.
    """

    memory: Memory
    owner: Array  # the framework's array that this is, or is a part of
    address: int
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.memory.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | tuple[int, ...] | EllipsisType) -> Self:
        part = self
        for n in () if index is ... else np.atleast_1d(index).tolist():
            if not 0 <= n < len(part):
                raise IndexError(f"index {index} of the shape {self.shape}")
            address = part.address + n * part.nbytes // len(part)
            part = replace(part, address=address, shape=part.shape[1:])
        return part

    def __setitem__(self, index: int | tuple[int, ...] | EllipsisType, values: Any) -> None:
        target, gpu = self[index], self.memory.gpu
        if isinstance(values, DeviceArray):
            assert values.shape == target.shape
            gpu.copy(target.address, values.address, target.nbytes)
        elif np.isscalar(values) and not values:
            gpu.clear(target.address, target.nbytes)
        else:
            data = np.ascontiguousarray(np.broadcast_to(values, target.shape), self.memory.dtype)
            gpu.copy(target.address, data.ctypes.data, target.nbytes)

    def __imul__(self, factors: np.ndarray) -> Self:
        memory = self.memory
        self[...] = memory.view(self.whole() * memory.ops.asarray(factors, memory.dtype.name))
        return self

    def copy(self) -> "DeviceArray":
        copy = self.memory.empty(self.shape)
        copy[...] = self
        return copy

    def whole(self) -> Array:
        """As an array of the framework. Only a part of a larger array is copied."""
        return (self if self.shape == tuple(self.owner.shape) else self.copy()).owner

    def sum(self, axis: tuple[int, ...]) -> np.ndarray:
        """It is taken on the host, so the array should be small."""
        return self.to_numpy().sum(axis)

    def to_numpy(self) -> np.ndarray:
        array = np.empty(self.shape, self.memory.dtype)
        self.memory.gpu.copy(array.ctypes.data, self.address, self.nbytes)
        return array
