"""summary.json and the plots, from the ledger and the histories."""

from contextlib import ExitStack
from typing import Any

from l2hmc.analysis import summary as analysis
from l2hmc.configs.schema import Config
from l2hmc.experiment.ledger import Ledger
from l2hmc.experiment.trainer import Trainer
from l2hmc.storage.files import replacing
from l2hmc.storage.history import open_history


def title(config: Config) -> str:
    volume = "x".join(map(str, config.dynamics.latvolume))
    physics = f"{config.dynamics.group} {volume}, beta {config.annealing_schedule.beta_final:g}"
    return f"{config.name + ': ' if config.name else ''}{physics}, {config.framework}"


def write_results(trainer: Trainer, ledger: Ledger) -> dict[str, Any]:
    from l2hmc.analysis.plots import run_figures  # matplotlib takes a second to import

    config, folder, training = trainer.config, ledger.folder, ledger.stages["train"]
    beta = config.annealing_schedule.beta_final
    exact = trainer.lattice.exact(beta)
    with ExitStack() as stack:
        histories = {
            name: stack.enter_context(open_history(folder.history(name))).isel(draw=slice(p.rows))
            for name, p in ledger.stages.items()
            if p.rows
        }
        samplers = {}
        warnings: list[str] = []
        for name in analysis.LABELS:
            if name not in histories:
                continue
            progress = ledger.stages[name]
            samplers[name] = analysis.summarise_sampler(
                histories[name], progress.seconds, progress.notes["force_evals"], exact
            )
            if "settings" in progress.notes:
                samplers[name]["settings"] = progress.notes["settings"]
        slow = analysis.slow_observable(samplers)
        for name, sampler in samplers.items():
            warnings += analysis.warnings_for(
                analysis.LABELS[name], histories[name], sampler, exact, slow
            )
        if skipped := trainer.model.skipped:
            warnings.append(
                f"training skipped {skipped} of {training.step} steps, whose gradients were not "
                "finite. Lower dynamics.eps or learning_rate.lr_init."
            )
        summary = {
            "format": analysis.FORMAT,
            "name": config.name,
            "beta": beta,
            "train_seconds": training.seconds + training.notes.get("setup_seconds", 0.0),
            "skipped_steps": skipped,
            "exact": exact,
            "samplers": samplers,
            "compared_on": slow,
            "gain": analysis.compare(samplers.get("eval"), samplers.get("hmc")),
            "warnings": warnings,
        }
        folder.write_summary(summary)
        for stem, figure in run_figures(histories, summary, title(config)).items():
            with replacing(folder.plots / f"{stem}.png") as scratch:
                figure.savefig(scratch, format="png", dpi=130)
    return summary
