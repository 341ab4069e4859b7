"""`l2hmc [key=value ...]`: one run, or a sweep."""

import sys
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from l2hmc.cli.settings import composed_config
from l2hmc.configs import get_experiment
from l2hmc.configs.schema.config import Config
from l2hmc.errors import L2hmcError
from l2hmc.launch import detect
from l2hmc.storage.memory import keep_freed_memory


def main(arguments: list[str]) -> None:
    jobs: list[tuple[Config, dict[str, Any]]] = []

    def sweep_job(config: Config) -> float:
        summary = _run(config)
        if (
            "BasicSweeper" in HydraConfig.get().sweeper._target_
        ):  # in a search, bad trials are usual
            jobs.append((config, summary))
        return _samples_a_second(summary)

    if config := composed_config(arguments, sweep=sweep_job):
        jobs.append((config, _run(config)))
    elif len(jobs) > 1 and detect().rank == 0:
        from l2hmc.report.scan import close_sweep

        close_sweep([Path(str(config.outdir)) for config, _ in jobs], jobs[0][0].figures)
    if not jobs:
        return
    from l2hmc.analysis.table import failure_lines  # SciPy takes too long for a quick error

    stages = [s for _, summary in jobs for s in summary.get("stages", {"": summary}).values()]
    if failures := [line for summary in stages for line in failure_lines(summary)]:
        raise L2hmcError(failures[0])


def print_notices(config: Config) -> None:
    """The warnings that a run would give on its settings."""
    from l2hmc.preflight.notices import notices
    from l2hmc.runs.resuming import with_loaded_architecture

    backend = config.backend or ("DDP" if config.ranks else None)
    for line in notices(config, with_loaded_architecture(config), backend):
        print(f"Warning: {line}", file=sys.stderr)


def _samples_a_second(summary: dict[str, Any]) -> float:
    """Of Q. It is what a sweeper maximises."""
    summary = [summary, *summary.get("stages", {}).values()][-1]
    sampler = summary["samplers"][summary["verdict"]["sampler"]] if summary["verdict"] else {}
    rate = sampler.get(f"ess_{summary['compared_on']}_per_second")
    return rate["mean"] if rate else 0.0


def _run(config: Config) -> dict[str, Any]:
    keep_freed_memory()
    try:
        return get_experiment(config).run()
    except L2hmcError as error:
        error.show_traceback = config.debug_mode
        raise
