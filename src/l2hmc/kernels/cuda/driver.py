"""The CUDA driver and NVRTC, through cuda-bindings."""

import ctypes
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from l2hmc.errors import DeviceError
from l2hmc.kernels.cache import cached_code
from l2hmc.kernels.cuda.codegen import BLOCK_THREADS

# A kernel, the blocks of its grid, and the address of its words.
Launch = tuple[Any, int, int]


def _call(library: str, function: str, *arguments: Any) -> Any:
    """The function's result. Each function of these libraries returns its status first."""
    status, *results = getattr(import_module(f"cuda.bindings.{library}"), function)(*arguments)
    if int(status):
        raise DeviceError(f"CUDA's {function} failed with {status.name}: try device=cpu")
    return results[0] if len(results) == 1 else results


_ABSENT = (ImportError, RuntimeError, OSError, DeviceError)


def _devices() -> list[Any]:
    """The visible ones. Without a driver or cuda-bindings there are none."""
    try:
        _call("driver", "cuInit", 0)
        ordinals = range(_call("driver", "cuDeviceGetCount"))
        return [_call("driver", "cuDeviceGet", ordinal) for ordinal in ordinals]
    except _ABSENT:
        return []


def _attribute(device: Any, name: str) -> int:
    attribute = _constant("CUdevice_attribute", f"CU_DEVICE_ATTRIBUTE_{name}")
    return _call("driver", "cuDeviceGetAttribute", attribute, device)


def _architecture(device: Any) -> int:
    major, minor = (_attribute(device, f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
    return 10 * major + minor


def old_driver(what: str, major: int) -> str | None:
    """Why the driver cannot run `what`, which is built for this version of CUDA, if that is so."""
    version = _call("driver", "cuDriverGetVersion") if _devices() else None
    if version is None or version // 1000 >= major:
        return None
    return (
        f"{what} is for CUDA {major}, and the driver supports {version // 1000}."
        f"{version % 1000 // 10}: update the driver, or install the builds for CUDA 12"
    )


def missing_part() -> str | None:
    """Why our kernels cannot run here, if that is so."""
    try:
        major, minor = _call("nvrtc", "nvrtcVersion")
    except _ABSENT:
        return "cuda-bindings or NVRTC is not installed (l2hmc's extras cuda and cuda12 have both)"
    known = _call("nvrtc", "nvrtcGetSupportedArchs")
    for own in set(map(_architecture, _devices())) - set(known):
        return (
            f"NVRTC {major}.{minor} compiles for compute capabilities {min(known) / 10} to "
            f"{max(known) / 10}, and the GPU has {own / 10}: "
            + ("install l2hmc's extra cuda12" if own < min(known) else "update NVRTC")
        )
    return old_driver("NVRTC", major)


def gpu_memories() -> list[int]:
    """The bytes of each visible GPU."""
    return [_call("driver", "cuDeviceTotalMem", device) for device in _devices()]


def compile_source(source: str, architecture: int) -> tuple[bytes, str]:
    """Machine code for sm_<architecture>, and the log with its registers. It needs no GPU."""
    program = _call("nvrtc", "nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])

    def fetched(what: str) -> bytes:
        buffer = bytearray(_call("nvrtc", f"nvrtcGet{what}Size", program))
        _call("nvrtc", f"nvrtcGet{what}", program, buffer)
        return bytes(buffer)

    options = [f"--gpu-architecture=sm_{architecture}".encode(), b"--ptxas-options=-v", b"-w"]
    try:
        _call("nvrtc", "nvrtcCompileProgram", program, len(options), options)
        return fetched("CUBIN"), fetched("ProgramLog").decode(errors="replace")
    except DeviceError as error:
        log = fetched("ProgramLog").decode(errors="replace")[:500].strip("\0\n")
        raise DeviceError(f"NVRTC cannot compile for sm_{architecture} ({log}). {error}") from None
    finally:
        _call("nvrtc", "nvrtcDestroyProgram", program)


def machine_code(source: str, architecture: int) -> bytes:
    description = f"nvrtc {_call('nvrtc', 'nvrtcVersion')} sm_{architecture} {source}"
    return cached_code(description, lambda: compile_source(source, architecture)[0])


class Gpu:
    """One device, in the primary context that both frameworks use.

    The frameworks have streams of their own, so each piece of work waits for the whole device
    before it starts and after it ends. A piece is as large as a trajectory.
    """

    def __init__(self, ordinal: int) -> None:
        self._device = _call("driver", "cuDeviceGet", ordinal)
        self._context = _call("driver", "cuDevicePrimaryCtxRetain", self._device)
        self.architecture = _architecture(self._device)
        self._stream = self._do("cuStreamCreate", 1)  # it does not wait for the default stream
        self._kernels: dict[str, Any] = {}
        self.checked: set[tuple[int, ...]] = set()  # the kernels of calls that equal the CPU's

    def _do(self, function: str, *arguments: Any) -> Any:
        # PyTorch computes gradients on another thread, and each thread has its current context.
        _call("driver", "cuCtxSetCurrent", self._context)
        return _call("driver", function, *arguments)

    def _alone(self, function: str, *arguments: Any) -> None:
        self._do("cuCtxSynchronize")
        self._do(function, *arguments)
        self._do("cuCtxSynchronize")

    @property
    def bandwidth(self) -> float:
        """The peak of the memory, in bytes per second."""
        names = ("MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH")
        kilohertz, bits = (_attribute(self._device, name) for name in names)
        return 2e3 * kilohertz * bits / 8

    def kernel(self, source: str) -> Any:
        """The source's function `kernel`."""
        if source not in self._kernels:
            module = self._do("cuModuleLoadData", machine_code(source, self.architecture))
            self._kernels[source] = self._do("cuModuleGetFunction", module, b"kernel")
        return self._kernels[source]

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Either address may be the host's."""
        if nbytes:
            self._alone("cuMemcpy", target, source, nbytes)

    def clear(self, address: int, nbytes: int) -> None:
        if nbytes:
            self._alone("cuMemsetD8", address, 0, nbytes)

    def record(self, launches: Sequence[Launch]) -> Any:
        """A graph of these launches, one after the other."""
        mode = _constant("CUstreamCaptureMode", "CU_STREAM_CAPTURE_MODE_RELAXED")
        self._do("cuStreamBeginCapture", self._stream, mode)
        try:
            for kernel, blocks, words in launches:
                sizes = (blocks, 1, 1, BLOCK_THREADS, 1, 1)
                arguments = ((words,), (ctypes.c_void_p,))
                self._do("cuLaunchKernel", kernel, *sizes, 0, self._stream, arguments, 0)
        finally:
            graph = self._do("cuStreamEndCapture", self._stream)
        runnable = self._do("cuGraphInstantiate", graph, 0)
        self._do("cuGraphDestroy", graph)
        return runnable

    def replay(self, graph: Any) -> None:
        self._alone("cuGraphLaunch", graph, self._stream)

    def forget(self, graph: Any) -> None:
        self._do("cuGraphExecDestroy", graph)


def _constant(kind: str, name: str) -> Any:
    return getattr(getattr(import_module("cuda.bindings.driver"), kind), name)


_gpu = cache(Gpu)


def gpu_holding(address: int) -> Gpu:
    """The frameworks number the devices in their own ways, so their memory tells which is meant."""
    _call("driver", "cuInit", 0)
    ordinal = _constant("CUpointer_attribute", "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL")
    return _gpu(_call("driver", "cuPointerGetAttribute", ordinal, address))
