"""The figures of the meson correlators."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from l2hmc.analysis.estimate import show
from l2hmc.analysis.masses import FIRST_TIMES
from l2hmc.figures import Shown
from l2hmc.figures.style import level, panels, points, with_errors

# The label of each mass, and where its value at t is drawn: the pion's joins t and t + 1.
_MASSES = {"pion": (r"$a m_\pi$", 0.5), "pcac": (r"$a m_\mathrm{PCAC}$", 0.0)}


def _each(samplers: list[Shown]) -> list[tuple[str, dict[str, Any]]]:
    """Each sampler's mesons at each kappa, with a label."""
    return [
        (f"{s.label}, " * (len(samplers) > 1) + rf"$\kappa$ = {own['kappa']:g}", own)
        for s in samplers
        for own in s.summary["mesons"]
    ]


def pion_correlator(samplers: list[Shown]) -> Figure:
    figure, (panel,) = panels()
    for place, (label, own) in enumerate(_each(samplers)):
        with_errors(panel, range(len(own["pion"])), own["pion"], label=label, **points(place))
    panel.set(xlabel="$t / a$", ylabel=r"$C_\pi(t)$", yscale="log")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend()
    return figure


def effective_masses(samplers: list[Shown]) -> Figure:
    """Each with the fit to its plateau."""
    figure, axes = panels(1, len(_MASSES))
    for panel, (name, (symbol, offset)) in zip(axes, _MASSES.items(), strict=True):
        for place, (label, own) in enumerate(_each(samplers)):
            values, mass = own[f"effective_{name}_mass"][FIRST_TIMES[name] :], own[f"{name}_mass"]
            times = FIRST_TIMES[name] + offset + np.arange(len(values))
            with_errors(
                panel, times, values, label=label + f": {show(mass)}" * bool(mass), **points(place)
            )
            if mass:
                ends = np.add(own[f"{name}_fit"]["range"], [offset - 0.3, offset + 0.3])
                level(panel, ends, mass, place)
        panel.set(xlabel="$t / a$", ylabel=f"effective {symbol}")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.legend(fontsize="small")
    return figure
