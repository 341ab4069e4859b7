"""Correlated least squares, for models that are linear in their parameters.

The fits to several ranges of points are averaged with the weights exp(dof - chi^2 / 2), which are
those of Akaike's criterion (Jay and Neil, arXiv:2008.01069). Their spread is the systematic error.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from l2hmc.analysis.derived import Linear

LEAST_P_VALUE = 0.05
_SAMPLES_A_POINT, _MOST_PLATEAU_POINTS = 10, 16  # a covariance needs many more samples than points
# A range whose errors are this many times those of the first good one would add only noise.
_MOST_ERROR_RATIO = 3.0
_MOST_DROP = 8  # in errors, from the point before a plateau of two


class Fit(NamedTuple):
    """`points`, `chi2`, `dof` and `p_value` are those of the range with the most weight."""

    parameters: Linear  # with the systematic error among their `shifts`
    systematic: np.ndarray  # [source, parameter]: those shifts alone
    points: np.ndarray
    chi2: float
    dof: int
    p_value: float | None
    confirmed: bool  # whether any range has a good p-value

    def facts(self, places: Any = None) -> dict[str, Any]:
        """As JSON. The `range` has the `places` of the first and last points, or their numbers."""
        ends = self.points[[0, -1]]
        return {
            "range": (ends if places is None else np.asarray(places)[ends]).tolist(),
            **{name: getattr(self, name) for name in ("chi2", "dof", "p_value", "confirmed")},
            "systematic_error": float(np.linalg.norm(self.systematic[:, 0])),
        }


class _Range(NamedTuple):
    points: np.ndarray
    solver: np.ndarray  # [point, parameter]: it takes all the values to the parameters
    covariance: np.ndarray
    excess: float  # the factor on chi^2 and on the errors, because the samples are few
    chi2: float
    dof: int
    p_value: float | None
    log_weight: float


def _fit_range(
    values: np.ndarray, covariance: np.ndarray, samples: float, design: np.ndarray, points: Any
) -> _Range:
    """A covariance from few samples is itself uncertain.

    That widens chi^2 to Hotelling's T^2, and the errors with it (Toussaint and Freeman,
    arXiv:0808.2211).
    """
    own, terms, dof = (
        covariance[np.ix_(points, points)],
        design[points],
        len(points) - design.shape[1],
    )
    scale = np.outer(*[np.sqrt(own.diagonal())] * 2)
    inverse = np.linalg.pinv(own / scale, hermitian=True) / scale
    of_parameters = np.linalg.inv(terms.T @ inverse @ terms)
    solver = np.zeros(design.shape)
    solver[points] = inverse @ terms @ of_parameters
    misses = values[points] - terms @ (values @ solver)
    chi2 = float(misses @ inverse @ misses) if dof else 0.0
    samples = min(max(samples, 2 * dof + 3), 1e9)
    excess = (samples - 1) / (samples - dof - 2) if dof else 1.0
    variance_ratio = chi2 * (samples - dof) / (samples - 1) / max(dof, 1)
    p_value = float(special.fdtrc(dof, samples - dof, variance_ratio)) if dof else None
    log_weight = dof - chi2 / excess / 2
    return _Range(points, solver, of_parameters, excess, chi2, dof, p_value, log_weight)


def _roots(matrix: np.ndarray) -> np.ndarray:
    """Rows whose outer products add up to the positive part of a symmetric matrix."""
    weights, axes = np.linalg.eigh(matrix)
    return (axes * np.sqrt(np.maximum(weights, 0))).T


def fit(data: Linear, design: np.ndarray, ranges: Sequence[np.ndarray] = ()) -> Fit | None:
    """Fits `design @ parameters` to the values, over each of the `ranges`, or over all points.

    The ranges come with the most precise one first. It is None if the values have no errors.
    """
    covariance = data.covariance()
    if not (np.isfinite(covariance).all() and covariance.diagonal().all()):
        return None
    known = (data.values, covariance, data.independent_samples(), design)
    fits = [_fit_range(*known, points) for points in ranges or [np.arange(len(design))]]
    good = [n for n, own in enumerate(fits) if (own.p_value or 0) >= LEAST_P_VALUE]
    if good:
        most = _MOST_ERROR_RATIO**2 * fits[good[0]].covariance.diagonal()
        later = [own for own in fits[good[0] + 2 :] if (own.covariance.diagonal() <= most).all()]
        fits = fits[: good[0] + 2] + later
    weights = special.softmax([own.log_weight for own in fits])
    solver = np.tensordot(weights, [own.solver for own in fits], 1)
    each = np.array([data.values @ own.solver for own in fits])
    spread = np.sqrt(weights)[:, None] * (each - weights @ each)
    found, best = data.times_matrix(solver), fits[weights.argmax()]
    more = _roots((best.excess**2 - 1) * solver.T @ covariance @ solver)
    found = found._replace(shifts=np.concatenate([found.shifts, more, spread]))
    return Fit(found, spread, best.points, best.chi2, best.dof, best.p_value, bool(good))


def most_points(data: Linear, fewest: int, most: int) -> int:
    """The number of points whose covariance the draws can give."""
    return int(np.clip(data.samples / _SAMPLES_A_POINT, fewest, most))


def plateau(data: Linear, first: int, last: int) -> Fit | None:
    """The constant that the values approach, from the points `first` to `last`.

    If no range fits, it is the last point, and its error includes the step to that point.
    """
    if last < first:
        return None
    own, count = data.part(slice(first, last + 1)), last - first + 1
    most = most_points(own, 2, _MOST_PLATEAU_POINTS)
    ranges = [np.arange(n, min(n + most, count)) for n in range(max(count - 1, 1))]
    if not (found := fit(own, np.ones((count, 1)), ranges)):
        return None
    if found.confirmed and found.points[0] == count - 2 > 0:
        # Two points alone may agree by chance, while the values still fall.
        drop = abs(own.values[-3] - own.values[-2])
        found = found._replace(confirmed=bool(drop < _MOST_DROP * found.parameters.errors()[0]))
    if not found.confirmed:
        end, step = own.part([-1]), np.diff(own.values[-2:])[:, None]
        end = end._replace(shifts=np.concatenate([end.shifts, step]))
        found = found._replace(parameters=end, systematic=step)
    return found._replace(points=first + found.points)


def asymptote(data: Linear, first: int, last: int, gap: float) -> Fit | None:
    """The constant in c + A exp(-gap t), from the points `first` to `last`, if some range fits."""
    if (count := last - first + 1) < 3:
        return None
    own = data.part(slice(first, last + 1))
    most = most_points(own, 3, _MOST_PLATEAU_POINTS)
    design = np.c_[np.ones(count), np.exp(-gap * np.arange(count))]
    found = fit(own, design, [np.arange(n, min(n + most, count)) for n in range(count - 2)])
    if not (found and found.confirmed):
        return None
    return found._replace(parameters=found.parameters.part([0]), points=first + found.points)


def last_usable(usable: Sequence[Any], first: int) -> int:
    """The end of the stretch of true entries that begins at `first`."""
    return first + [*map(bool, usable[first:]), False].index(False) - 1


def error_band(
    parameters: Any, covariance: Any, design: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The fitted model and its error, for the terms [place, parameter]."""
    return design @ parameters, np.sqrt(np.einsum("pi,ij,pj->p", design, covariance, design))


def is_clear(found: Any, sigmas: float) -> bool:
    """Whether an estimate lies this many errors above 0."""
    return bool(found and found["mean"] > sigmas * found["error"])
