"""One SU(3) lattice on many threads or ranks.

`threads` runs 32^4 on one thread, and prints the share of the time that more threads would spend
in serial work or idle. It follows from the time outside the kernels, and from the rows that each
thread gets between two barriers. It leaves out what the threads lose to their shared memory.

`mpiexec -n 2 python benchmarks/one_lattice.py ranks` lets two ranks share 16^4, in turns with one
whole lattice on each. From that it estimates the efficiency of 64^4 on 256 ranks.
"""

import argparse
import gc
import time
import tracemalloc
from collections import Counter
from functools import cache, partial

import numpy as np

from l2hmc.analysis.estimate import estimate, show
from l2hmc.groups import GROUPS
from l2hmc.kernels.cpu import engine, program
from l2hmc.kernels.cpu.sharing import stage_time, stages
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.partition import Partition
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.observables.standard import built_in
from l2hmc.ops.numpy import NumpyOps
from l2hmc.quarks.layout import Layout
from l2hmc.quarks.operator import Couplings, Dirac, Preconditioned
from l2hmc.quarks.solvers import BiCGStab
from l2hmc.quarks.terms import _gaussian
from l2hmc.samplers import State
from l2hmc.samplers.heatbath.transitions import HeatBath
from l2hmc.samplers.hmc.transition import HmcSettings, MolecularDynamics
from l2hmc.storage.memory import keep_freed_memory

THREADS, TURNS, BETA, KAPPA = np.array([8, 64, 128]), 16, 6.0, 0.15
SLOW_NETWORK = 1e9  # bytes a second for each rank


def work_of(name, shape, partition=None):
    lattice = Lattice(NumpyOps(), GROUPS["SU3"], shape, "float32", partition=partition)
    action, noise = plaquette_action(lattice), Noise(lattice, False, (0,))
    state, heat_bath = State(noise.links("cold", BETA, 1), {}), HeatBath(Sweeps(action), 2, 4)
    state, _ = heat_bath.step(state, BETA, noise)
    if name == "heat bath":
        return partial(heat_bath.step, state, BETA, noise)
    if name == "trajectory":
        hmc = MolecularDynamics(action, 0.0).hmc(HmcSettings("omf2", 0.05, 20))
        return partial(hmc.step, state, BETA, noise)
    if name == "measurement":
        return partial(built_in(lattice, np.linspace(0, 1, 11)).measure, state.x)
    layout = Layout(lattice)
    matrix = Preconditioned(Dirac(layout, state.x, Couplings(KAPPA)))
    return partial(BiCGStab(1e-9).solve, matrix, _gaussian(layout, noise, 1))


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@cache
def busiest_share(pattern, units):
    rows = [sum(stage_time(a, units, n) for a in stages(pattern, units, n)) for n in THREADS]
    return np.array(rows) / (units * len(pattern.table))


def shared_seconds(work):
    """Those of one thread, those of the serial part, and those of the rest on many threads."""
    run, copy, execute = program.Program.run, engine.copy, program.execute
    kernels, shared, latest = [], [], []

    def timed_run(self, threads, arguments=(), active=None):
        latest.clear()
        run(self, threads, arguments, active)
        work = self._work * (1 if active is None else active.sum(0))
        shares = [busiest_share(pattern, len(self._words)) for pattern in self.patterns]
        kernels.append(sum(latest))
        shared.append(kernels[-1] * np.average(shares, 0, work))

    def timed_copy(*arguments):
        kernels.append(seconds(partial(copy, *arguments)))
        shared.append(kernels[-1] / THREADS)

    program.Program.run, engine.copy = timed_run, timed_copy
    program.execute = lambda lists: latest.append(seconds(partial(execute, lists)))
    for _ in range(2):  # the first makes the tables
        kernels.clear(), shared.clear()
        whole = seconds(work)
    program.Program.run, engine.copy, program.execute = run, copy, execute
    return whole, whole - sum(kernels), sum(shared)


def threads(side):
    print("| work | seconds on one | serial |", *(f"{n} threads |" for n in THREADS))
    print("| --- " * (3 + len(THREADS)) + "|")
    for name in ("heat bath", "trajectory", "solve", "measurement"):
        whole, serial, shared = shared_seconds(work_of(name, (side,) * 4))
        lost = (f"{a:.0%} |" for a in 1 - whole / (THREADS * (serial + shared)))
        print(f"| {name} | {whole:.1f} | {serial / whole:.2%} |", *lost, flush=True)
        busiest_share.cache_clear()
        gc.collect()


class Counting:
    """The first of this many ranks. It counts what it sends, and all its ghosts are 0."""

    def __init__(self, size):
        self.rank, self.size, self.counts = 0, size, Counter()

    def sum(self, values):
        self.counts.update(sums=1, messages=np.log2(self.size), bytes=2 * values.nbytes)
        return values

    def exchange(self, sends, receives):
        self.counts.update(messages=len(sends), ghosts=sum(a.nbytes for _, a in sends))
        for _, array in receives:
            array[...] = 0
        return lambda: None


def traffic(name, side, ranks, sums):
    """One rank's messages and bytes, for this many sums. They are counted on a thin lattice."""
    shape, messenger = (side, side, 4, 4), Counting(ranks)
    work = work_of(name, shape, Partition.of(shape, True, ranks)._replace(messenger=messenger))
    messenger.counts.clear()
    work()
    counts = messenger.counts
    sent = np.array([counts["messages"], counts["bytes"] + counts["ghosts"] * side**2 / 16])
    return sent * (sums / counts["sums"] if sums else 1)


def with_peak(name, shape, partition):
    work_of(name, shape, partition)()  # the compiler's memory is not that of the fields
    gc.collect()
    tracemalloc.start()
    (work := work_of(name, shape, partition))()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return work, peak


def message_seconds(ranks, size):
    sent, received = ([(1 - ranks.rank, np.zeros(size, np.uint8))] for _ in range(2))
    return np.median([seconds(lambda: ranks.exchange(sent, received)()) for _ in range(200)])


def two_ranks(side):
    from l2hmc.distributed.mpi import Engine

    ranks, shape, sums = Engine(), (side,) * 4, []
    say, add = print if ranks.rank == 0 else lambda *_: None, ranks.sum
    ranks.sum = lambda values: sums.append(1) or add(values)
    partition = Partition.of(shape, True, 2)._replace(messenger=ranks)
    latency, rate = message_seconds(ranks, 8), 2**22 / message_seconds(ranks, 2**22)
    say(f"A message takes {1e6 * latency:.1f} µs, and carries {rate / 1e9:.1f} GB/s.\n")
    say("| work | ms alone | of two unrelated jobs | memory | 64⁴ on 256 | at 1 GB/s |")
    say("| --- " * 6 + "|")
    for name in ("heat bath", "solve"):
        (whole, most), (part, own) = (with_peak(name, shape, a) for a in (None, partition))
        times = np.empty((TURNS, 2))
        for turn, n in np.ndindex(times.shape):
            add(np.zeros(1))
            sums.clear()
            times[turn, n] = add(np.array([seconds((whole, part)[n])]))[0] / 2
        ratios = times[:, 0] / times[:, 1] / 2
        ratio = estimate(ratios.mean(), ratios.std(ddof=1) / TURNS**0.5)
        alone, shared = np.median(times, 0) * 64**4 / 256 / side**4 * [1, 2]
        messages, size = traffic(name, 64, 256, len(sums))
        # No message is taken to overlap with work, and no site to be faster than on one rank.
        needed = max(alone, shared) + messages * latency + size / np.array([rate, SLOW_NETWORK])
        found = [f"{1e3 * np.median(times[:, 0]):.0f}", show(ratio), f"{own / most:.2f}"]
        say(f"| {name} |", *(f"{a} |" for a in [*found, *map("{:.0%}".format, alone / needed)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["threads", "ranks"])
    parser.add_argument("--side", type=int)
    options = parser.parse_args()
    keep_freed_memory()
    threads(options.side or 32) if options.case == "threads" else two_ranks(options.side or 16)
