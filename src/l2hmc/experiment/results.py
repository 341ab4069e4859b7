"""summary.json and the plots."""

from typing import Any

from l2hmc.analysis.run import Run
from l2hmc.experiment.ledger import Ledger
from l2hmc.storage.files import save_figure


def write_results(ledger: Ledger) -> dict[str, Any]:
    with Run(ledger.folder.path, ledger.record()) as run:
        ledger.folder.write_summary(run.summary)
        for name in run.figures:
            save_figure(run.figure(name), ledger.folder.plots / name)
        return run.summary
