"""A run's progress, kept in step with its checkpoint."""

import logging
import secrets
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from l2hmc.errors import StorageError
from l2hmc.experiment.origin import check_resumable, own_checkpoint
from l2hmc.experiment.provenance import record_start
from l2hmc.experiment.stages import Progress
from l2hmc.experiment.trainer import Trainer
from l2hmc.storage.checkpoint import Checkpoint, write_checkpoint
from l2hmc.storage.files import move_aside
from l2hmc.storage.folder import STAGES, RunFolder, write_record

_log = logging.getLogger(__name__)

_REPORTED_NOTES = ("setup_seconds", "force_evals", "settings", "thermalisation")


class Ledger:
    def __init__(self, trainer: Trainer, folder: RunFolder) -> None:
        self.folder, self._trainer, self._config = folder, trainer, trainer.config
        self.stages = {name: Progress() for name in STAGES}
        self.ranks = trainer.ranks
        # By stage, this rank's "chains" and their "charges".
        self.chains: dict[str, dict[str, np.ndarray]] = {}
        self.unsaved = False  # a stage ended on an error, so memory is ahead of the checkpoint
        self._revision: str | None = None  # of the checkpoint that memory reflects

    def refresh(self) -> None:
        """Takes up the folder's checkpoint, unless it is the one that we wrote last."""
        config = self._config
        if self._revision and not config.save:
            if self.unsaved:
                raise StorageError("a run with save=false cannot go on after an error")
            return
        if self._revision:
            config = config.model_copy(update={"restore": True})
        checkpoint = own_checkpoint(config, self.folder)
        if not self.ranks.agree(checkpoint and checkpoint.progress["revision"]):
            raise StorageError(
                f"the ranks see different runs in {self.folder.path}: they must share it"
            )
        if checkpoint and (checkpoint.progress["revision"] != self._revision or self.unsaved):
            check_resumable(config, checkpoint, self.folder)
            self._trainer.model.restore(checkpoint, with_optimizer=True)
            self._trainer.calls = max(self._trainer.calls, checkpoint.progress["calls"])
            self.stages = {n: Progress(**p) for n, p in checkpoint.progress["stages"].items()}
            self.chains = {
                name: {
                    kind: checkpoint.arrays[f"{kind}/{name}"][self.ranks.share(len(x))].copy()
                    for kind in ("chains", "charges")
                }
                for name, x in checkpoint.group("chains").items()
            }
            self._revision, self.unsaved = checkpoint.progress["revision"], False

    def open(self) -> None:
        """The checkpoint comes first: a folder with anything else in it can then be resumed."""
        self.ranks.wait()  # for rank 0 to hold the lock
        self.refresh()
        self.save()
        if self.ranks.is_root:
            self.folder.write_config(self._config.model_dump(mode="json"))
            record_start(
                self.folder,
                framework=self._config.framework,
                device=self._trainer.lattice.ops.device_name,
                ranks=self.ranks.size,
                backend=self.ranks.backend,
            )
        self.ranks.wait()

    def save(self) -> None:
        revision, model = self.ranks.broadcast(secrets.token_hex(8)), self._trainer.model
        if self._config.save:
            progress = {
                "revision": revision,
                **model.counters(),
                "calls": self._trainer.calls,
                "stages": {name: asdict(progress) for name, progress in self.stages.items()},
            }
            arrays = model.arrays()
            for name in sorted(self.chains):
                whole = self.ranks.gather(self.chains[name], self.stages[name].chains, axis=0)
                arrays |= {f"{kind}/{name}": a for kind, a in whole.items()}
            if self.ranks.is_root:
                config = self._config.model_dump(mode="json")
                write_checkpoint(self.folder.checkpoint, Checkpoint(config, progress, arrays))
        self._revision = revision
        if self.ranks.is_root:
            write_record(self.folder.progress, self.record())
        self.ranks.wait()  # a rank that left early could have rank 0 killed in mid-write

    @cached_property
    def _exact(self) -> dict[str, Any]:
        return self._trainer.lattice.exact(self._config.annealing_schedule.beta_final)

    def record(self) -> dict[str, Any]:
        """progress.json: with the histories, all that an analysis of the run needs."""
        config = self._config
        stages = {
            name: {"step": p.step, "total": p.total, "rows": p.rows, "seconds": p.seconds}
            | {key: p.notes[key] for key in _REPORTED_NOTES if key in p.notes}
            for name, p in self.stages.items()
        }
        return {
            "name": config.name,
            "group": config.dynamics.group,
            "latvolume": list(config.dynamics.latvolume),
            "beta": config.annealing_schedule.beta_final,
            "framework": config.framework,
            "network": config.network.kind,
            "exact": self._exact,
            "skipped_steps": self._trainer.model.skipped,
            "stages": stages,
        }

    def retire_stale_evaluation(self) -> None:
        """Rows measured before further training belong to another sampler, so they move aside."""
        updates, folder = self._trainer.model.updates, self.folder.history("eval").parent
        if self.stages["eval"].notes.get("updates") == updates:
            return
        if self.ranks.is_root and self.stages["eval"].rows and folder.exists():
            kept = move_aside(folder)
            _log.info("eval: the weights have changed; the earlier results are now in %s", kept)
        self.stages["eval"] = Progress(notes={"updates": updates})
        self.chains.pop("eval", None)
