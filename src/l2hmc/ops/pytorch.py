"""`Ops` on PyTorch, compiled by `torch.compile`."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch

from l2hmc.ops.protocol import (
    Array,
    Arrays,
    Axes,
    Body,
    Carry,
    Function,
    Host,
    Indices,
    Ops,
    Spec,
    python_scan,
)

_log = logging.getLogger(__name__)

# Left alone, Inductor evaluates each sine again for every neighbour that reads it.
_INDUCTOR_OPTIONS: dict[str, Any] = {"realize_reads_threshold": 0}


class TorchOps(Ops):
    def __init__(self, device: str = "cpu", compiled: bool = False) -> None:
        self.device = torch.device(device)
        self.on_cpu, self._compiled = self.device.type == "cpu", compiled
        self.device_name = device
        if self.device.type == "cuda":
            self.device_name += f" ({torch.cuda.get_device_name(self.device)})"
        self.sin, self.cos, self.atan, self.tanh = torch.sin, torch.cos, torch.atan, torch.tanh
        self.exp, self.log, self.sqrt, self.floor = torch.exp, torch.log, torch.sqrt, torch.floor
        self.isfinite, self.zeros_like, self.where = torch.isfinite, torch.zeros_like, torch.where
        self.reshape, self.permute_dims = torch.reshape, torch.permute
        self.stop_gradient, self.atan2 = torch.detach, torch.atan2

    def asarray(self, values: Any, dtype: str) -> Array:
        return torch.from_numpy(np.array(values, dtype=dtype, order="C")).to(self.device)

    def to_numpy(self, a: Array) -> np.ndarray:
        return a.numpy(force=True)

    def adopt(self, a: np.ndarray) -> Array:
        return torch.from_numpy(a)

    def astype(self, a: Array, dtype: str) -> Array:
        return a.to(getattr(torch, dtype))

    def maximum(self, a: Array, bound: float) -> Array:
        return torch.clamp(a, min=bound)

    def sum(self, a: Array, axis: Axes = None) -> Array:
        return torch.sum(a, axis)

    def mean(self, a: Array, axis: Axes = None) -> Array:
        return torch.mean(a, axis)

    def max(self, a: Array, axis: int) -> Array:
        return torch.amax(a, axis)

    def roll(self, a: Array, shift: int, axis: int) -> Array:
        return torch.roll(a, shift, axis)

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return torch.stack(list(arrays), axis)

    def unstack(self, a: Array, axis: int = 0) -> Sequence[Array]:
        return torch.unbind(a, axis)

    def concat(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return torch.cat(list(arrays), axis)

    def take(self, a: Array, indices: Indices, axis: int = 0) -> Array:
        return torch.index_select(a, axis, torch.as_tensor(indices, device=a.device))

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)

    def dtype_name(self, a: Array) -> str:
        return str(a.dtype).removeprefix("torch.")

    def as_real(self, z: Array) -> Array:
        return torch.view_as_real(z.resolve_conj())

    def as_complex(self, parts: Array) -> Array:
        return torch.complex(parts[..., 0], parts[..., 1])

    def log_determinant(self, matrices: Array) -> Array:
        return torch.linalg.slogdet(matrices)[1]

    def threads(self) -> int:
        return torch.get_num_threads()

    def gradient(
        self, function: Callable[[Array], tuple[Array, Any]], x: Array, nested: bool = False
    ) -> tuple[Array, Any]:
        with torch.enable_grad():
            x = x if nested and x.requires_grad else x.detach().requires_grad_()
            values, other = function(x)
            (found,) = torch.autograd.grad(values.sum(), x, create_graph=nested)
        return found, other

    def call_host(
        self, function: Host, inputs: Sequence[Array], specs: Sequence[Spec]
    ) -> Sequence[Array]:
        results = function([a.numpy(force=True) for a in inputs])
        return [torch.from_numpy(a).to(self.device) for a in results]

    def with_gradient(
        self, forward: Host, backward: Host, inputs: Sequence[Array]
    ) -> Sequence[Array]:
        if not (torch.is_grad_enabled() and any(a.requires_grad for a in inputs)):
            return forward(inputs)
        return _WithGradient.apply(forward, backward, *inputs)

    def located(self, a: Array) -> tuple[Array, int]:
        a = a.detach().to(self.device).contiguous()
        return a, a.data_ptr()

    def unfused(self) -> Ops:
        return TorchOps(str(self.device))

    def compile(self, function: Function) -> Function:
        if not self._compiled:
            return function
        fast = torch.compile(  # type: ignore[call-overload]  # its overloads lag behind it
            function,
            dynamic=False,
            options=_INDUCTOR_OPTIONS,
            recompile_limit=32,
            isolate_recompiles=True,
        )

        def call(*arguments: Any) -> Any:
            if not self._compiled:
                return function(*arguments)
            try:
                return fast(*arguments)
            except Exception as error:  # Triton's errors are no RuntimeErrors
                cause = str(error).strip().partition("\n")[0]
            result = function(*arguments)  # raises again, unless the fault was the compiler's
            self._compiled = False
            _log.warning(
                "torch.compile failed, so PyTorch runs eagerly, which is slower. "
                "Install a C++ compiler (on a GPU, Triton), or set compile=false. The cause: %s",
                cause,
            )
            return result

        return cast(Function, call)

    def scan(self, body: Body, unroll: int = 1) -> Body:
        run_block = self.compile(python_scan(torch.stack, body))

        def run(carry: Carry, rows: Arrays, constants: Arrays) -> tuple[Carry, Arrays]:
            count = len(next(iter(rows.values())))
            if torch.is_grad_enabled() and any(a.requires_grad for a in rows.values()):
                # One graph for all rows: the first would otherwise differ in what needs a gradient.
                carry = tuple(a if a.requires_grad else a.detach().requires_grad_() for a in carry)
                sizes = [1] * count
            else:
                # A compiled call costs as much as a step on a small lattice, so steps share one.
                sizes = [unroll] * (count // unroll) + [1] * (count % unroll)
            outputs = []
            for block in zip(*(a.split(sizes) for a in rows.values()), strict=True):
                carry, output = run_block(carry, dict(zip(rows, block, strict=True)), constants)
                outputs.append(output)
            return carry, {name: torch.cat([out[name] for out in outputs]) for name in outputs[0]}

        return run


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Host, backward: Host, *inputs: Array) -> Carry:
        outputs = tuple(forward(inputs))
        ctx.own_backward, ctx.count = backward, len(inputs)
        ctx.save_for_backward(*inputs, *outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> Carry:
        saved = ctx.saved_tensors
        return (None, None, *ctx.own_backward(saved[: ctx.count], saved[ctx.count :], cotangents))
