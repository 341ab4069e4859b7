"""Run folders as tables, figures and pages. Nothing here loads a framework."""

from l2hmc.analysis.comparison import compare_runs, plot_comparison
from l2hmc.report.folders import read_run, read_runs
from l2hmc.report.page import write_report

__all__ = ["compare_runs", "plot_comparison", "read_run", "read_runs", "write_report"]
