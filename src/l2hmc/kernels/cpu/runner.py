"""Runs a list of kernel calls on several threads, in one trip out of Python for each."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy as np

from l2hmc.kernels.cpu.codegen import CALL_WORDS, HEADER_WORDS
from l2hmc.kernels.cpu.jit import compile_kernel
from l2hmc.kernels.stencil import Call

# A thread finishes this many table rows in the time that another takes to wake up.
_ROWS_WORTH_A_THREAD = 1200
_USUAL_COLUMNS = 24  # a longer row counts as several
# About a second of work. Python answers a signal only between two trips.
_MOST_ROWS_A_TRIP = 2 * 10**6
_local = threading.local()

_RUN = f"""
define void @kernel(ptr %calls, i64 %count) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %call = getelementptr [{CALL_WORDS} x i64], ptr %calls, i64 %i
  %function = load ptr, ptr %call
  call void %function(ptr %call)
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}}"""

# Words: this function, a shared counter, the count to wait for, and sched_yield.
_BARRIER = """
define void @kernel(ptr %call) {
entry:
  %words = load {ptr, ptr, i64, ptr}, ptr %call
  %counter = extractvalue {ptr, ptr, i64, ptr} %words, 1
  %target = extractvalue {ptr, ptr, i64, ptr} %words, 2
  %yield = extractvalue {ptr, ptr, i64, ptr} %words, 3
  atomicrmw add ptr %counter, i64 1 seq_cst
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
def _runner() -> Callable[[int, int], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(compile_kernel(_RUN))


@cache
def _barrier() -> tuple[int, int]:
    yielding = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
    return compile_kernel(_BARRIER), yielding or 0


def call_words(calls: Sequence[Call]) -> tuple[np.ndarray, np.ndarray]:
    """The words of each call on the first chain, and what they grow by from chain to chain."""
    words, strides = np.zeros((2, len(calls), CALL_WORDS), np.int64)
    for row, stride, (kernel, pattern, fields) in zip(words, strides, calls, strict=True):
        used = slice(HEADER_WORDS, HEADER_WORDS + len(fields))
        row[:HEADER_WORDS] = kernel, pattern.table.ctypes.data, len(pattern.table)
        row[used] = [field.ctypes.data for field in fields]
        stride[used] = [field.strides[0] if len(field) > 1 else 0 for field in fields]
    return words, strides


def run(calls: Sequence[Call], chains: int, threads: int) -> None:
    """Runs the calls in order on each chain. Every sum keeps its order for any `threads`."""
    rows = sum(max(len(p.table), p.table.size // _USUAL_COLUMNS) for _, p, _ in calls)
    if len(calls) > 1 and chains * rows > threads * _MOST_ROWS_A_TRIP:
        for half in (calls[: len(calls) // 2], calls[len(calls) // 2 :]):
            run(half, chains, threads)
        return
    words, strides = call_words(calls)
    by_chain = words + np.arange(chains)[:, None, None] * strides
    threads = max(1, min(threads, chains * rows // _ROWS_WORTH_A_THREAD))

    # A whole chain stays in one core's cache. The chains left over are shared by time slices.
    whole = chains - chains % threads
    programs = [part.reshape(-1, CALL_WORDS) for part in np.split(by_chain[:whole], threads)]
    counter = np.zeros(1, np.int64)
    if whole < chains:
        shared = _by_slices(calls, by_chain[whole:], threads, counter)
        programs = [np.concatenate(parts) for parts in zip(programs, shared, strict=True)]
    execute(programs)


def execute(programs: Sequence[np.ndarray]) -> None:
    """Runs each array of calls' words on a thread of its own."""
    runner, others = _runner(), programs[1:]
    helpers = [_pool(len(others)).submit(runner, p.ctypes.data, len(p)) for p in others]
    try:
        runner(programs[0].ctypes.data, len(programs[0]))
    finally:  # even after Ctrl-C: the helpers are writing to the caller's arrays
        if helpers:
            wait(helpers)


def _pool(size: int) -> ThreadPoolExecutor:
    """The helper threads. Each caller has its own, as a barrier needs all of them at once."""
    pools, key = vars(_local).setdefault("pools", {}), (size, os.getpid())
    if key not in pools:
        pools[key] = ThreadPoolExecutor(size)
    return pools[key]


def _by_slices(
    calls: Sequence[Call], by_chain: np.ndarray, threads: int, counter: np.ndarray
) -> list[np.ndarray]:
    programs: list[list[list[int]]] = [[] for _ in range(threads)]
    (barrier, yielding), arrivals = _barrier(), 0
    for call, chains in zip(calls, by_chain.swapaxes(0, 1).tolist(), strict=True):
        table, first = call.pattern.table, 0
        rows = len(table) // call.pattern.slices
        for count in call.pattern.phases:
            arrivals += threads
            meet = [barrier, counter.ctypes.data, arrivals, yielding] + [0] * (CALL_WORDS - 4)
            for thread, program in enumerate(programs):
                start, stop = (t * count * len(chains) // threads for t in (thread, thread + 1))
                for chain, (kernel, address, _, *fields) in enumerate(chains):
                    low, high = max(start - chain * count, 0), min(stop - chain * count, count)
                    if low < high:
                        address += (first + low) * rows * table.strides[0]
                        program.append([kernel, address, (high - low) * rows, *fields])
                program.append(meet)
            first += count
    return [np.array(program, np.int64) for program in programs]
