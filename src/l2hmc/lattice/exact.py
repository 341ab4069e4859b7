"""Exact results for Wilson's action: of U(1) on a finite lattice, and of SU(N) at strong coupling.

In U(1) the plaquette angles are independent von Mises variables, but for one constraint: their sum
is a whole number of turns, the charge. With open boundaries there is no constraint, and `volume`
counts the plaquettes that exist.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft, special


def strong_coupling_plaquette(colours: int, beta: float) -> float:
    """In four dimensions it is u + 4 u^5 + ..., with the mean u of Re tr U / N for a single link.

    That link has Z = sum_q det I_{q+i-j}(beta / N), and so u = beta / 2N^2 + ... from N = 3 on.
    """
    orders = np.add.outer(np.arange(-9, 10), np.subtract.outer(range(colours), range(colours)))
    below, above = (
        np.linalg.det(special.iv(orders, (beta + step) / colours)).sum() for step in (-1e-4, 1e-4)
    )
    u = math.log(above / below) / 2e-4
    return u + 4 * u**5


def _bessel_ratios(beta: float) -> np.ndarray:
    """I_n / I_0, for all n that matter."""
    reach = 20 + int(10 * math.sqrt(beta))
    return special.ive(np.arange(-reach - 1, reach + 2), beta) / special.ive(0, beta)


def _independent_plaquette(beta: float) -> float:
    return float(special.ive(1, beta) / special.ive(0, beta))


def wilson_loop(beta: float, volume: int, area: int) -> float:
    """The mean of a loop that encloses this many plaquettes."""
    bessel = _bessel_ratios(beta)
    return float(bessel[:-1] ** (volume - area) @ bessel[1:] ** area / np.sum(bessel**volume))


def plaquette(beta: float, volume: int) -> float:
    """The mean of cos P, from Z = sum_n I_n(beta)^V."""
    bessel = _bessel_ratios(beta)
    slope = (bessel[:-2] + bessel[2:]) / 2
    weight = bessel[1:-1] ** (volume - 1)
    return float(weight @ slope / (weight @ bessel[1:-1]))


def charge_distribution(
    beta: float, volume: int, is_open: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Charges and their probabilities: the density of a sum of V angles, at whole turns.

    On an open lattice they are those of the rounded charge.
    """
    points = 4096 if volume <= 2**14 else 512
    angle = np.linspace(-np.pi, np.pi, points + 1)
    density = np.exp(beta * (np.cos(angle) - 1))
    density[[0, -1]] /= 2
    density /= density.sum()
    reach = 3 + int(8 * math.sqrt(volume * density @ angle**2) / (2 * np.pi))
    padded = np.zeros((2 * reach + 1) * points)
    padded[np.arange(-points // 2, points // 2 + 1)] = density
    total = fft.irfft(fft.rfft(padded).real ** volume, len(padded))
    charges = np.arange(-reach, reach + 1)
    near = np.arange(-points // 2, points // 2 + 1) if is_open else np.zeros(2, int)
    weights = np.trapezoid(total[np.add.outer(charges * points, near)])
    weights[weights < 1e-13 * weights.max()] = 0  # the rounding noise of the transform
    return charges, weights / weights.sum()


def known_values(beta: float, volume: int, is_open: bool = False) -> dict:
    """The exact `plaqs`, `Q2` and `Q_distribution`, as JSON."""
    charges, weights = charge_distribution(beta, volume, is_open)
    likely = weights > 1e-9
    return {
        "plaqs": _independent_plaquette(beta) if is_open else plaquette(beta, volume),
        "Q2": float(weights @ charges**2),
        "Q_distribution": {"Q": charges[likely].tolist(), "p": weights[likely].tolist()},
    }


def known_loops(beta: float, volume: int, sizes: tuple[int, int], is_open: bool = False) -> dict:
    """The exact `wilson_loops` [R][T], and the `string_tension` of an infinite volume."""
    lengths = [range(1, size + 1) for size in sizes]
    loops = [[wilson_loop(beta, volume, r * t) for t in lengths[1]] for r in lengths[0]]
    if is_open:
        loops = (_independent_plaquette(beta) ** np.outer(lengths[0], lengths[1])).tolist()
    tension = -math.log(_independent_plaquette(beta)) if beta else None
    return {"wilson_loops": loops, "string_tension": tension}


def known_results(
    beta: float, shape: Sequence[int], is_open: bool, loops: tuple[int, int] | None
) -> dict:
    """The `known_values` of this lattice, and the `known_loops` up to these sizes."""
    volume = (shape[0] - is_open) * shape[1]
    known = known_values(beta, volume, is_open)
    return known | (known_loops(beta, volume, loops, is_open) if loops else {})


def draw(
    rng: np.random.Generator, beta: float, shape: tuple[int, ...], is_open: bool = False
) -> np.ndarray:
    """One equilibrium configuration, [2, T, X]. An open lattice lacks the last plaquette."""
    while True:
        free = rng.vonmises(0.0, beta, math.prod(shape) - 1)
        last = -free.sum()
        if is_open or rng.random() < np.exp(beta * (np.cos(last) - 1)):
            break
    angles = np.append(free, last).reshape(shape)

    # In axial gauge x1 sums the flux along T, and the last row of x0 takes what is left over.
    links = np.zeros((2, *shape))
    links[1, 1:] = np.cumsum(angles[:-1], axis=0)
    links[0, -1, 1:] = -np.cumsum(angles.sum(axis=0))[:-1]

    holonomy = rng.uniform(-np.pi, np.pi, 2)
    links[0, 0] += holonomy[0]
    links[1, :, 0] += holonomy[1]
    gauge = rng.uniform(-np.pi, np.pi, shape)
    links += np.stack([gauge - np.roll(gauge, -1, axis) for axis in (0, 1)])
    return np.angle(np.exp(1j * links))
