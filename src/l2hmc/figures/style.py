"""The look that all figures share. They use no pyplot, and so no display and no global state."""

import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart. Markers differ too.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<>"
_COLUMN_INCHES, _PAGE_INCHES = 5, 8
GUIDE = {"color": "0.35", "linewidth": 0.8, "linestyle": "--"}


class _NotebookFigure(Figure):
    """A notebook shows a figure that pyplot never saw only if it can draw itself."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=130)
        return picture.getvalue()


def grid(count: int, **shared: Any) -> tuple[Figure, list[Any]]:
    """A figure with this many panels, up to three in a row."""
    columns = 2 if count == 4 else min(count, 3)
    figure, axes = panels(math.ceil(count / columns), columns, **shared)
    for panel in axes[count:]:
        panel.set_visible(False)
    return figure, axes[:count]


def panels(rows: int = 1, columns: int = 1, **shared: Any) -> tuple[Figure, list[Any]]:
    width = _COLUMN_INCHES if rows == columns == 1 else _PAGE_INCHES
    figure = _NotebookFigure(figsize=(width, 1.8 + 1.6 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def colour(place: int) -> str:
    return PALETTE[place % len(PALETTE)]


def points(place: int, joined: bool = False) -> dict[str, Any]:
    """The arguments of `errorbar` for the series at this place in a figure."""
    return {
        "color": colour(place),
        "marker": MARKERS[(place + place // len(PALETTE)) % len(MARKERS)],
        "linestyle": "-" if joined else "none",
        "linewidth": 0.8,
        "markersize": 4,
        "capsize": 2,
    }


def with_errors(panel: Any, at: Any, found: Iterable[Any], **style: Any) -> None:
    """Draws estimates at these places, and leaves out those that are None."""
    known = [(x, e["mean"], e["error"]) for x, e in zip(at, found, strict=True) if e]
    panel.errorbar(*np.reshape(known, (-1, 3)).T, **style)


def band(panel: Any, at: Any, mean: Any, error: Any, place: int, label: str | None = None) -> None:
    (line,) = panel.plot(at, mean, color=colour(place), linewidth=1, label=label)
    line.errors = error  # for the figure's data file
    panel.fill_between(at, mean - error, mean + error, color=colour(place), alpha=0.3, linewidth=0)


def level(panel: Any, ends: Any, found: Any, place: int, label: str | None = None) -> None:
    """The band of an estimate that is the same between two ends."""
    band(panel, ends, np.full(2, found["mean"]), np.full(2, found["error"]), place, label)


def fit_quality(fit: Any) -> str:
    chi2 = rf"$\chi^2 / \mathrm{{dof}}$ = {fit['chi2']:.1f} / {fit['dof']}"
    return f"{chi2}, $p$ = {fit['p_value']:.2f}" if fit["dof"] else "no degree of freedom"
