"""The SU(3) action with its gradient on 8^4, through l2hmc.lattice and in plain PyTorch.

Both take and return the same tensors, on one thread. They take turns on the clock. The memory is
the rise of the peak in a process of its own, after a run on 2^4 has loaded the code.
"""

import multiprocessing
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

from l2hmc import lattice
from l2hmc.analysis.estimate import estimate, show
from l2hmc.groups import GROUPS

EXTENT, TURNS, BETA = 8, 15, 6.0


def plain_action(x, beta):
    total = 0
    for mu, nu in combinations(range(4), 2):
        upper = x[:, mu] @ x[:, nu].roll(-1, mu + 1)
        lower = x[:, nu] @ x[:, mu].roll(-1, nu + 1)
        total = total + (1 - (upper * lower.conj()).real.sum((-2, -1)) / 3).sum((1, 2, 3, 4))
    return beta * total


ACTIONS = {"l2hmc.lattice": lattice.action, "plain PyTorch": plain_action}


def links(extent, dtype):
    one = GROUPS["SU3"].haar(np.random.default_rng(0), (1, 4, 2, 2, 2, 2))
    return torch.tensor(one, dtype=dtype).tile(1, 1, *[extent // 2] * 4, 1, 1).requires_grad_()


def seconds(name, x):
    started = time.perf_counter()
    torch.autograd.grad(ACTIONS[name](x, BETA).sum(), x)
    return time.perf_counter() - started


def megabytes(name, dtype):
    torch.set_num_threads(1)
    seconds(name, links(2, dtype))
    x = links(EXTENT, dtype)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    seconds(name, x)
    return (status("VmHWM") - before) / 1e3


def status(entry):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(entry))


def main():
    torch.set_num_threads(1)
    print(
        "| precision | ns a link | plain | speed-up | MB | plain | share |\n" + "| --- " * 7 + "|"
    )
    for dtype in (torch.complex128, torch.complex64):
        x = links(EXTENT, dtype)
        assert torch.allclose(*(action(x, BETA) for action in ACTIONS.values()))
        own, plain = np.transpose([[seconds(n, x) for n in ACTIONS] for _ in range(TURNS + 1)][1:])
        gain = estimate(np.mean(plain / own), np.std(plain / own, ddof=1) / TURNS**0.5)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            small, large = (pool.apply(megabytes, (name, dtype)) for name in ACTIONS)
        times = (f"{1e9 * np.median(a) / (4 * EXTENT**4):.0f}" for a in (own, plain))
        memory = f"{small:.1f} | {large:.1f} | {small / large:.2f}"
        print(f"| {dtype} | {' | '.join(times)} | {show(gain)} | {memory} |")


if __name__ == "__main__":
    main()
