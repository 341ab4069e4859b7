"""Run folders as tables, figures and pages. Nothing here loads a framework."""

from l2hmc.report.comparison import compare_runs, plot_comparison
from l2hmc.report.continuum import Continuum
from l2hmc.report.folders import read_run, read_runs
from l2hmc.report.page import write_report
from l2hmc.report.reweighting import susceptibility_peak

__all__ = [
    "Continuum",
    "compare_runs",
    "plot_comparison",
    "read_run",
    "read_runs",
    "susceptibility_peak",
    "write_report",
]
