"""The look that all figures share. They use no pyplot, and so no display and no global state."""

import io
from typing import Any

from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart. Markers differ too.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<>"
_PLACES = {"eval": 0, "hmc": 1, "winding": 2, "train": 0}
COLOURS = {name: PALETTE[place] for name, place in _PLACES.items()}
GUIDE = {"color": "0.35", "linewidth": 0.8, "linestyle": "--"}


class _ShownFigure(Figure):
    """A notebook shows a figure that pyplot never saw only if it can draw itself."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=130)
        return picture.getvalue()


def panels(rows: int = 1, columns: int = 1, **shared: Any) -> tuple[Figure, list[Any]]:
    figure = _ShownFigure(figsize=(8, 1.8 + 1.6 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def points(series: str | int, joined: bool = False) -> dict[str, Any]:
    """The arguments of `errorbar` for a stage's name, or for the nth series of a figure."""
    place = _PLACES[series] if isinstance(series, str) else series
    return {
        "color": PALETTE[place % len(PALETTE)],
        "marker": MARKERS[(place + place // len(PALETTE)) % len(MARKERS)],
        "linestyle": "-" if joined else "none",
        "linewidth": 0.8,
        "markersize": 4,
        "capsize": 2,
    }


def band(panel: Any, at: Any, mean: Any, error: Any, stage: str, label: str | None = None) -> None:
    panel.plot(at, mean, color=COLOURS[stage], linewidth=1, label=label)
    panel.fill_between(at, mean - error, mean + error, color=COLOURS[stage], alpha=0.3, linewidth=0)
