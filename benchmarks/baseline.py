"""The speed baseline: an HMC step as it is usually written in PyTorch.

Eager, on one thread, with the force from autograd and no measurements.
"""

import statistics
import time
from collections.abc import Callable
from itertools import combinations

import torch


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def u1_ns_per_link(extents: tuple[int, ...], chains: int) -> float:
    torch.set_num_threads(1)
    links, momenta = torch.randn(2, chains, 2, *extents)

    def step() -> torch.Tensor:
        angles = links.detach().requires_grad_()
        along_t, along_x = angles[:, 0], angles[:, 1]
        flux = along_t + along_x.roll(-1, 1) - along_t.roll(-1, 2) - along_x
        (force,) = torch.autograd.grad(6 * torch.sum(1 - torch.cos(flux)), angles)
        return links + 0.1 * (momenta - 0.1 * force)

    return 1e9 * median_seconds(step, 300) / links.numel()


def su3_ns_per_link(extents: tuple[int, ...], chains: int) -> float:
    """With complex 3x3 matrices and `torch.matrix_exp`."""
    torch.set_num_threads(1)
    gaussian = torch.randn(4, chains, *extents, 3, 3, dtype=torch.complex128)
    momenta = (gaussian - gaussian.mH) / 2
    links = torch.matrix_exp(momenta)

    def step() -> torch.Tensor:
        u = links.detach().requires_grad_()
        traces = [
            torch.einsum(
                "...ii", u[mu] @ u[nu].roll(-1, 1 + mu) @ (u[nu] @ u[mu].roll(-1, 1 + nu)).mH
            )
            for mu, nu in combinations(range(4), 2)
        ]
        (gradient,) = torch.autograd.grad(-2 * torch.stack(traces).real.sum(), u)
        force = gradient @ links.mH
        force = (force - force.mH) / 2
        force = force - torch.einsum("...ii", force)[..., None, None] / 3 * torch.eye(3)
        return torch.matrix_exp(0.05 * (momenta - 0.05 * force)) @ links

    return 1e9 * median_seconds(step, 15) / (links.numel() // 9)
