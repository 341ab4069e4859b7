"""summary.json and the plots."""

from typing import Any

from l2hmc.analysis.run import Run
from l2hmc.experiment.ledger import Ledger
from l2hmc.storage.files import replacing


def write_results(ledger: Ledger) -> dict[str, Any]:
    with Run(ledger.folder.path, ledger.record()) as run:
        ledger.folder.write_summary(run.summary)
        for name in run.figures:
            figure = run.figure(name)
            for suffix in ("png", "pdf"):
                with replacing(ledger.folder.plots / f"{name}.{suffix}") as scratch:
                    figure.savefig(scratch, format=suffix, dpi=130)
                figure.set_layout_engine("none")  # solving the layout is half of the time
        return run.summary
