"""Each kernel of a GPU is compared with the CPU's, entry by entry, before its first use.

Both run the first rows of the call, on the call's own fields with some noise added. The CPU also
runs them on slightly moved fields. That shows how far rounding may move each result, which is far
only where the result is at a threshold, as when a try of the heat bath only just passes.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from l2hmc.errors import DeviceError
from l2hmc.kernels.compiled import Call, Fields, Kernels
from l2hmc.kernels.cpu.engine import CpuEngine, aligned
from l2hmc.kernels.recording import Routine
from l2hmc.kernels.stencil import MASK_BITS, STRIP, WHOLE, Operand, Pattern, independent_runs
from l2hmc.ops.numpy import NumpyOps

_ROWS = 2048
_NOISE = 0.05  # of a field's largest number. Without it, a cold start would hide a wrong index
_MOVE = {"float32": 3e-5, "float64": 1e-11}  # it stands for the rounding errors
_MARGIN = 4


def _refuse(what: str, miss: float, dtype: str) -> DeviceError:
    return DeviceError(
        f"the GPU and the CPU differ by {miss:.2g} in {what}, in {dtype}. "
        "This GPU's results cannot be trusted: set device=cpu, and report this message"
    )


def _first_rows(pattern: Pattern, columns: list[int], count: int) -> tuple[Pattern, np.ndarray]:
    """A pattern of these rows on smaller fields, and the entries that those hold."""
    table = pattern.table[:count].copy()
    cells = table[:, columns]
    used = np.union1d(cells >> MASK_BITS, [0])
    table[:, columns] = used.searchsorted(cells >> MASK_BITS) << MASK_BITS | cells % 2**MASK_BITS
    table[:, -1] = 0
    runs, entries = independent_runs(1, len(table)), (len(used),) * len(pattern.entries)
    return replace(pattern, table=table, runs=runs, strips=1, entries=entries), used


class _Sample:
    """A small copy of a call. `arrays` has each of its fields on the device once."""

    def __init__(self, gpu: Kernels, routine: Routine, call: Call, kernels_of: Callable) -> None:
        self._gpu, self._routine, stencil = gpu, routine, routine.stencil
        whole = Operand(0, (WHOLE,))
        operands = [*stencil.reads, whole, *stencil.writes, *[whole] * stencil.random]
        columns = sorted({n for operand in operands for n in operand.columns if n >= 0})
        count = _ROWS
        # Too few rows may never write twice to one entry, and then get another kernel.
        while kernels_of(_first_rows(call.pattern, columns, count)[0]) != kernels_of(call.pattern):
            count *= 8
        self._pattern, used = _first_rows(call.pattern, columns, count)
        self._fields: Fields = [
            a[:1] if isinstance(a, np.ndarray) else a.address for a in call.fields
        ]
        self.arrays: dict[int, np.ndarray] = {}
        for field, operand in zip(call.fields, operands, strict=True):
            if not isinstance(field, np.ndarray) and field.address not in self.arrays:
                entries = used.clip(max=field.shape[1] - 1) if operand.columns[0] >= 0 else [0]
                self.arrays[field.address] = field[0].to_numpy()[None, entries]
        self._count = len(stencil.reads)
        self._written = self._fields[self._count + 1 :][: len(stencil.writes)]
        self._sums = {
            a for a, own in zip(self._written, stencil.writes, strict=True) if STRIP in own.columns
        }
        for address in set(self._written) - {a for a in self._fields[: self._count] if _on(a)}:
            self.arrays[address][...] = 0  # it may not have been filled yet

    def _run(self, engine: Kernels, fields: Fields) -> Fields:
        (stencil, _, _, stores, *_), count = self._routine, self._count
        reads, params, written = fields[:count], fields[count], fields[count + 1 :]
        written = written[: len(stencil.writes)]
        engine.run(
            [engine.call(stencil, self._pattern, reads, written, params, stores, fields[-1])]
        )
        return written

    def on_gpu(self, arrays: dict[int, np.ndarray]) -> list[np.ndarray]:
        gpu = self._gpu
        own = {n: (gpu.sums if n in self._sums else gpu.array)(a.shape) for n, a in arrays.items()}
        for address, field in own.items():
            field[...] = arrays[address]
        return list(
            map(gpu.to_numpy, self._run(gpu, [own[a] if _on(a) else a for a in self._fields]))
        )

    def on_cpu(self, arrays: dict[int, np.ndarray]) -> list[np.ndarray]:
        routine = self._routine
        cpu = CpuEngine(NumpyOps(), routine.dtype, 1, chains_in_lanes=not any(routine.shifted))
        lanes = np.arange(1 << (routine.lanes - 1).bit_length()).clip(max=routine.lanes - 1)

        def filled(array: np.ndarray) -> np.ndarray:
            field = aligned((*array.shape[:-1], len(lanes)), array.dtype)
            field[...] = array[..., lanes]
            return field

        own = {address: filled(array) for address, array in arrays.items()}
        found = self._run(cpu, [own[a] if _on(a) else filled(a) for a in self._fields])
        return [a[..., : routine.lanes] for a in found]


def _on(field: int | np.ndarray) -> bool:
    """Whether it lies on the device. The parameters and the key do not."""
    return isinstance(field, int)


def _largest(array: np.ndarray) -> float:
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


@np.errstate(all="ignore")
def check_kernel(gpu: Kernels, routine: Routine, call: Call, kernels_of: Callable) -> None:
    """Raises `DeviceError` if any entry differs. `kernels_of` a pattern are those that run it."""
    sample, rng = _Sample(gpu, routine, call, kernels_of), np.random.default_rng(0)
    move = _MOVE[routine.dtype]

    def noise() -> dict[int, np.ndarray]:
        return {
            address: (_largest(a) or 1) * rng.uniform(-1, 1, a.shape).astype(a.dtype)
            for address, a in sample.arrays.items()
        }

    given = {address: sample.arrays[address] + _NOISE * a for address, a in noise().items()}
    nearby = [
        sample.on_cpu({address: given[address] + sign * move * a for address, a in way.items()})
        for way in (noise(), noise())
        for sign in (1, -1)
    ]
    results = zip(sample.on_gpu(given), sample.on_cpu(given), *nearby, strict=True)
    for number, (found, expected, *others) in enumerate(results):
        moves = np.abs(np.array(others) - expected).max((0, 3), keepdims=True)[0]
        allowed = _MARGIN * (moves + move * _largest(expected))
        misses = np.nan_to_num(np.abs(found - expected), nan=np.inf)
        if (wrong := misses > allowed).any():  # where the CPU has NaN, so has `allowed`
            name = routine.stencil.function.__qualname__.partition(".")[0].strip("_")
            raise _refuse(f"output {number} of the kernel {name}", misses[wrong].max(), gpu.dtype)


def check_total(gpu: Kernels, shape: tuple[int, ...], over_lanes: bool) -> None:
    """As `check_kernel`, for the `total` of sums of this shape."""
    values = np.random.default_rng(0).uniform(1, 2, (1, *shape[1:]))
    sums, target = gpu.sums(values.shape), gpu.array((1, 1, *shape[2:]))
    sums[...] = values
    gpu.run([gpu.total(sums, target, over_lanes)])
    expected = values.sum((1, 3) if over_lanes else 1, keepdims=True)
    miss = np.abs(gpu.to_numpy(target) / expected - 1).max() + np.abs(gpu.to_numpy(sums)).max()
    if not miss < 10 * np.finfo(gpu.dtype).eps + 1e-12:
        raise _refuse("a sum over the lattice", miss, gpu.dtype)
