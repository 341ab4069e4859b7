"""Runs lists of kernel calls on several threads, in one trip out of Python for each."""

import ctypes
import os
import platform
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from string import Template

import numpy as np

from l2hmc.kernels.cpu.jit import compile_kernel

BARRIER_WORDS, _BYTES_WORTH_A_THREAD = 4, 2**22
_local = threading.local()

_RUN = Template("""
define void @kernel(ptr %calls, i64 %count, i64 %words) {
entry:
  $enter
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %first = mul i64 %i, %words
  %call = getelementptr i64, ptr %calls, i64 %first
  %function = load ptr, ptr %call
  call void %function(ptr %call)
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  $leave
  ret void
}""")

# On x86, numbers that underflow make arithmetic ten times as slow, unless they are flushed to 0.
# The last terms of an exponential's series do so in float32.
_FLUSH_TO_ZERO = {
    "enter": """
  %before = alloca i32
  %during = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %before)
  %mode = load i32, ptr %before
  %flushing = or i32 %mode, 32832
  store i32 %flushing, ptr %during
  call void @llvm.x86.sse.ldmxcsr(ptr %during)""",
    "leave": "call void @llvm.x86.sse.ldmxcsr(ptr %before)",
}

# Each thread adds 1 to the counter, and waits until that reaches the next multiple of the threads.
_BARRIER = """
define void @kernel(ptr %call) {
entry:
  %words = load {ptr, ptr, i64, ptr}, ptr %call
  %counter = extractvalue {ptr, ptr, i64, ptr} %words, 1
  %threads = extractvalue {ptr, ptr, i64, ptr} %words, 2
  %yield = extractvalue {ptr, ptr, i64, ptr} %words, 3
  %before = atomicrmw add ptr %counter, i64 1 seq_cst
  %waiting = urem i64 %before, %threads
  %passed = sub i64 %before, %waiting
  %target = add i64 %passed, %threads
  br label %check
check:
  %arrived = load atomic i64, ptr %counter seq_cst, align 8
  %all = icmp sge i64 %arrived, %target
  br i1 %all, label %done, label %wait
wait:
  call i32 %yield()
  br label %check
done:
  ret void
}"""


@cache
def _runner() -> Callable[[int, int, int], None]:
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    parts = _FLUSH_TO_ZERO if platform.machine() == "x86_64" else dict.fromkeys(_FLUSH_TO_ZERO, "")
    return kind(compile_kernel(_RUN.substitute(parts)))


@cache
def _barrier() -> tuple[int, int]:
    yielding = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
    return compile_kernel(_BARRIER), yielding or 0


def barrier_words(counter: np.ndarray, threads: int) -> list[int]:
    """The call at which the threads meet. `counter` is an int64 that starts at 0."""
    kernel, yielding = _barrier()
    return [kernel, counter.ctypes.data, threads, yielding]


def execute(shares: Sequence[np.ndarray]) -> None:
    """Runs each array [call, word] on a thread of its own."""
    own, *others = [(words.ctypes.data, *words.shape) for words in shares]
    helpers = [_pool(len(others)).submit(_runner(), *share) for share in others]
    try:
        _runner()(*own)
    finally:  # even after Ctrl-C: the helpers are writing to the caller's arrays
        if helpers:
            wait(helpers)


def copy(target: np.ndarray, source: np.ndarray | float, threads: int) -> None:
    """`target[...] = source` for a field, which the threads share if it is large."""
    if (threads := min(threads, target.nbytes // _BYTES_WORTH_A_THREAD)) < 2:
        target[...] = source
        return
    parts = (np.array_split(a, threads, 1) for a in (target, np.broadcast_to(source, target.shape)))
    list(_pool(threads).map(np.copyto, *parts))


def _pool(size: int) -> ThreadPoolExecutor:
    """The helper threads. Each caller has its own, as a barrier needs all of them at once."""
    pools, key = vars(_local).setdefault("pools", {}), (size, os.getpid())
    if key not in pools:
        pools[key] = ThreadPoolExecutor(size)
    return pools[key]
