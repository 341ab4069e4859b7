"""Runs the sweeps of the scaling study, and writes the table that qmd/scaling.qmd shows."""

import subprocess
import sys
from pathlib import Path

import pandas as pd

from l2hmc.report import compare_runs, read_runs


def sweep(*settings: str) -> pd.DataFrame:
    """Its runs are kept, so a stopped study goes on."""
    folder = Path("outputs", settings[0].removeprefix("sweep="))
    command = [sys.executable, "-m", "l2hmc", "-m", *settings, "threads=1", f"outdir={folder}"]
    subprocess.run(command, check=True)
    return compare_runs(read_runs(folder))


frames = [
    sweep("sweep=scaling"),
    sweep("sweep=scaling_frozen"),
    sweep("sweep=scaling_dense", "network=dense").query("sampler == 'dense'"),
]
target = Path(__file__).parents[1] / "qmd" / "scaling.csv"
study = pd.concat(frames, ignore_index=True)
study = study[["volume", "beta"]].assign(**study.loc[:, "sampler":"gain_over_best_error"])
study.to_csv(target, index=False, float_format="%.5g")
