"""How far a run has come, kept in step with its checkpoint."""

import logging
import secrets
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from l2hmc.build.simulation import Simulation
from l2hmc.build.theory import effective_c1, exact_values, quark_couplings
from l2hmc.configs.compose.trust import write_signed_config
from l2hmc.configs.schema.keys import unflatten
from l2hmc.configs.schema.validate import flat_values
from l2hmc.distributed.parts import collected
from l2hmc.errors import DamagedHistoryError, StorageError
from l2hmc.runs.resuming import check_resumable, own_checkpoint, tuned_keys
from l2hmc.samplers.chains import TIME_AXES
from l2hmc.storage.checkpoint import Checkpoint, write_checkpoint
from l2hmc.storage.files import move_aside
from l2hmc.storage.folder import RunFolder, write_record
from l2hmc.storage.history import open_history
from l2hmc.storage.notes import StageNotes
from l2hmc.storage.scratch import on_disk

_log = logging.getLogger(__name__)

# The notes of a stage that progress.json repeats.
_REPORTED_NOTES = (
    *("label", "tabled", "updates", "settings", "force_evals", "sweeps", "saved_every"),
    *("setup_seconds", "measuring_seconds", "thermalisation", "turns", "forgot_start", "run"),
)
_NOTES_OF_THE_DRAWS = ("setup_seconds", "callbacks", "turns", "turns_after", "wanted_draws", "run")


@dataclass
class StageProgress:
    """What a checkpoint keeps of a stage, besides its chains."""

    step: int = 0
    total: int = 0
    rows: int = 0
    chains: int = 0
    seconds: float = 0.0
    notes: StageNotes = field(default_factory=StageNotes)


class RunProgress:
    """It carries along every stage of the checkpoint, also those that this run does not ask for."""

    def __init__(self, simulation: Simulation, folder: RunFolder) -> None:
        self.folder, self.ranks = folder, simulation.ranks
        self._simulation, self._config = simulation, simulation.config
        self._set_stages({})
        # For each stage, this rank's arrays [chain, ...]: "chains", "charges" and "extra.<name>".
        self.chains: dict[str, dict[str, np.ndarray]] = {}
        self.unsaved = False  # a stage ended on an error, so memory is ahead of the checkpoint
        self._revision: str | None = None  # of the checkpoint that memory reflects
        self._damaged: list[str] = []  # the stages whose histories are
        self._stored_config: dict[str, Any] | None = None  # the content of config.yaml
        self._verified: str | None = None  # the revision whose histories are known to be whole

    def _set_stages(self, stored: dict[str, Any]) -> None:
        """A stage that made no step starts afresh, so its sampler's settings may still change."""
        begun = {name: StageProgress(**stage) for name, stage in stored.items() if stage["step"]}
        empty = {name: StageProgress() for name in self._config.stage_names}
        self.stages = defaultdict(StageProgress, empty | begun)

    def refresh(self) -> None:
        """Takes up the folder's checkpoint, unless it is the one that this object wrote last."""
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
            self._simulation.resume(checkpoint)
            self._set_stages(checkpoint.progress["stages"])
            self.chains = {
                name: {kind: self._own_part(kind, a) for kind, a in arrays.items()}
                for name, arrays in checkpoint.chains().items()
            }
            self._revision, self.unsaved = checkpoint.progress["revision"], False

    def _own_part(self, kind: str, stored: np.ndarray) -> np.ndarray:
        own, geometry = stored[self.ranks.share(len(stored))], self._simulation.lattice.geometry
        return np.array(geometry.held_part(own, TIME_AXES[kind]) if kind in TIME_AXES else own)

    def _whole(self, name: str) -> dict[str, np.ndarray]:
        """On rank 0, the arrays of all chains of a stage. Split links are then on its disk."""
        ranks, arrays, total = self.ranks, self.chains[name], self.stages[name].chains
        if not (partition := self._simulation.lattice.geometry.partition):
            return ranks.gather(arrays, total, axis=0)
        whole = ranks.gather({k: a for k, a in arrays.items() if k not in TIME_AXES}, total, axis=0)
        shares = [ranks.share(total, rank) for rank in range(ranks.size)]
        with on_disk(self.folder.path):
            for kind in sorted(arrays.keys() & TIME_AXES.keys()):
                whole[kind] = collected(
                    ranks.engine, partition, arrays[kind], TIME_AXES[kind], shares
                )
        return whole

    def verify(self) -> None:
        """Takes the folder up, and refuses what cannot go on. It writes nothing."""
        self.ranks.wait()  # for rank 0 to hold the lock
        self.refresh()
        self._damaged = self._damaged_histories() if self._revision != self._verified else []
        measured = self._config.measured(bool(self._simulation.updates))
        if not self.chains or any(map(self._will_start, measured)):
            self._simulation.noise.links(self._config.start, 0.0, 1)  # reads a start file

    def _will_start(self, name: str) -> bool:
        """Whether this sampler needs new chains."""
        stage, updates = self.stages[name], self._simulation.updates
        stale = stage.notes.get("updates", updates) != updates or self._lacks_observables(name)
        return not stage.step or stale or name in self._damaged

    def open(self) -> None:
        """Starts work in the folder. The checkpoint comes first, so that it can be resumed."""
        for name in self._damaged:
            if name == "train":
                self._forget_training_rows()
            else:
                self._draw_again(name, "its history is damaged")
        self._stored_config = None
        self.save()

    def _damaged_histories(self) -> list[str]:
        faults = {}
        for name, stage in self.stages.items():
            try:
                if stage.rows and self.ranks.is_root:
                    open_history(self.folder.history(name), stage.rows).close()
            except DamagedHistoryError as error:
                faults[name] = str(error)
        if (faults := self.ranks.broadcast(faults)) and not self._config.remeasure:
            raise DamagedHistoryError("\n".join(faults.values()))
        return list(faults)

    def _forget_training_rows(self) -> None:
        """The weights are in the checkpoint, so the training need not be repeated."""
        self._move_aside("train", "its history is damaged, and its weights are kept")
        self.stages["train"].rows = 0
        for call in self.stages["train"].notes.get("courses", ()):
            call["first_row"] = 0

    def save(self) -> None:
        """Writes the checkpoint and progress.json. Every rank must call it."""
        revision, weights = self.ranks.broadcast(secrets.token_hex(8)), self._simulation.weights
        stages = {name: asdict(progress) for name, progress in self.stages.items()}
        config = unflatten(flat_values(self._config) | self.tuned_keys())
        if self._config.save:
            progress = {
                "revision": revision,
                **(weights.counters() if weights else {}),
                "calls": self._simulation.calls,
                "stages": stages,
            }
            arrays = weights.arrays() if weights else {}
            for name in sorted(self.chains):
                arrays |= {f"{kind}/{name}": a for kind, a in self._whole(name).items()}
            if self.ranks.is_root:
                write_checkpoint(self.folder.checkpoint, Checkpoint(config, progress, arrays))
        self._revision = self._verified = revision
        if self.ranks.is_root:
            if config != self._stored_config:
                write_signed_config(self.folder, config)
                self._stored_config = config
            write_record(self.folder.progress, self.record())
        self.ranks.wait()  # if a rank exited now, its launcher could kill rank 0 in mid-write

    def tuned_keys(self) -> dict[str, Any]:
        return tuned_keys(map(vars, self.stages.values()))

    @cached_property
    def _exact(self) -> dict[str, Any]:
        return exact_values(self._config, self._config.beta)

    def record(self) -> dict[str, Any]:
        """The content of progress.json. With the histories, it is all that an analysis needs."""
        config, weights = self._config, self._simulation.weights
        stages = {
            name: {"step": p.step, "total": p.total, "rows": p.rows, "seconds": p.seconds}
            | {key: note for key, note in p.notes.items() if key in _REPORTED_NOTES}
            for name, p in self.stages.items()
        }
        return {
            "name": config.name,
            "group": config.dynamics.group,
            "latvolume": list(config.dynamics.latvolume),
            "beta": config.annealing_schedule.beta_final,
            "quarks": quark_couplings(config),
            "boundary": config.dynamics.boundary,
            "is_wilson": config.is_wilson,
            "effective_c1": effective_c1(config),
            "framework": config.framework,
            "network": config.network.kind,
            "exact": self._exact,
            "skipped_steps": weights.skipped if weights else 0,
            "stages": stages,
        }

    def retire_stale_stages(self) -> None:
        """Moves aside the rows that were measured before the weights were trained further."""
        updates = self._simulation.updates
        for name, stage in self.stages.items():
            if stage.notes.get("updates", updates) != updates:
                self._start_over(name, {}, "the weights have changed")

    def take_up_observables(self, name: str) -> None:
        """A sampler that lacks an observable repeats its draws, with the settings that it had."""
        if self.stages[name].step and self._lacks_observables(name):
            self._draw_again(name, "an observable was added")
        self.stages[name].notes["observables"] = list(self._config.observables)

    def _lacks_observables(self, name: str) -> bool:
        measured = self.stages[name].notes.get("observables", ())
        return any(entry not in measured for entry in self._config.observables)

    def _draw_again(self, name: str, reason: str) -> None:
        notes = {k: a for k, a in self.stages[name].notes.items() if k not in _NOTES_OF_THE_DRAWS}
        self._start_over(name, notes, f"{reason}, so its draws are made again")

    def _start_over(self, name: str, notes: Any, reason: str) -> None:
        self._move_aside(name, reason)
        self.stages[name] = StageProgress(notes=notes)
        self.chains.pop(name, None)

    def _move_aside(self, name: str, reason: str) -> None:
        folder = self.folder.history(name).parent
        if self.ranks.is_root and self.stages[name].rows and folder.exists():
            _log.info("%s: %s; earlier results are now in %s", name, reason, move_aside(folder))
