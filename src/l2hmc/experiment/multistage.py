"""A run of several stages. Each is a run of its own in a sub-folder, loading the one before."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from l2hmc.analysis.summary import FORMAT
from l2hmc.build.framework import Device
from l2hmc.build.registry import TUNED_KEYS
from l2hmc.configs.compose.trust import write_signed_config
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.keys import flatten, unflatten
from l2hmc.configs.schema.stages import stage_configs
from l2hmc.configs.schema.validate import ADAPTIVE, replace, unannounced, validate
from l2hmc.distributed.connect import connect
from l2hmc.errors import ConfigError, StorageError
from l2hmc.experiment.display import Display
from l2hmc.lattice.noise import key_of
from l2hmc.preflight.memory import MemoryEstimate
from l2hmc.preflight.notices import notices
from l2hmc.runs.resuming import (
    changed_keys,
    counted,
    first_steps,
    folder_for,
    resolve,
    seed_for,
    with_loaded_architecture,
)
from l2hmc.storage.folder import RunFolder


def _seed_of_stage(config: Config, offset: int, outdir: str) -> int | None:
    """A stage that has begun keeps its own."""
    if RunFolder(Path(outdir)).checkpoint.exists():
        return None
    return key_of((str(config.seed), "stage", offset)) if offset else config.seed


def _untuned(config: Config, stages: Iterable[Mapping[str, Any]]) -> Config:
    """With these stages, less the keys that each stage's own run records and checks."""
    blocks = [{k: a for k, a in flatten(block).items() if k not in TUNED_KEYS} for block in stages]
    return replace(config, {"stages": blocks})


class StagedExperiment:
    def __init__(
        self, config: Config, create: Callable[[Config], Any], claim: Callable[[Config], Device]
    ) -> None:
        # Before the ranks meet, because their first message may start the framework.
        devices = list(map(claim, stage_configs(config).values()))
        ranks = self._ranks = connect(config)
        self._folder, self._create = folder_for(config, ranks), create
        self.outdir = self._folder.path
        earlier = self._earlier(config)
        settled = {"seed": seed_for(config, earlier, ranks), "ranks": counted(ranks)}
        settled |= first_steps(config, earlier) if earlier else {}
        if earlier and self._folder.summary.exists():  # its results are never shortened
            lowered = config.steps.test < earlier.steps.test
            settled |= {key: earlier[key] for key in ("steps.test", ADAPTIVE) if lowered}
        self.config = replace(config, settled | {"outdir": str(self.outdir)})
        self._stages = stage_configs(self.config)
        for stage, device in zip(self._stages.values(), devices, strict=True):
            MemoryEstimate(stage, ranks.launch.local_size, device).check()
        if earlier:
            self._check_resumable(earlier)
        for name, stage in self._runs():  # no stage may be refused once another has written
            if RunFolder(self.outdir / name).results(stage.stage_names):
                resolve(stage, ranks)
        self.config._mark_in_use()
        settled_config = self.config if earlier else with_loaded_architecture(self.config)
        display = Display(self.config, quiet=not ranks.is_root)
        display.announce(notices(config, settled_config, ranks.backend))

    def __repr__(self) -> str:
        return f"<Experiment of {len(self._stages)} stages, in {self.outdir}>"

    def _earlier(self, config: Config) -> Config | None:
        if not (results := self._folder.results(config.stage_names)):
            return None
        if not config.restore or results[0] != self._folder.config:
            raise StorageError(
                f"{self.outdir} holds a run without stages, or restore=false: choose another outdir"
            )
        return validate(self._folder.read_config())

    def _check_resumable(self, earlier: Config) -> None:
        """Stages may only be appended, because each one starts from the weights before it."""
        begun = self.config.stages[: len(earlier.stages) or None]
        changed = changed_keys(_untuned(earlier, earlier.stages), _untuned(self.config, begun))
        changed += ["steps.nera"] * (earlier.steps.nera != self.config.steps.nera)
        if changed:
            raise ConfigError(
                f"cannot resume {self.outdir} with other {', '.join(changed)}: "
                "keep its settings, or choose another outdir"
            )

    def run(self) -> dict[str, Any]:
        """Returns what summary.json holds: each stage's summary, by its folder."""
        summary: dict[str, Any] = {"format": FORMAT, "name": self.config.name, "stages": {}}
        writing = self._ranks.is_root
        with self._folder.locked() if writing else nullcontext():
            stored = self.config.model_dump(mode="json")
            for number, (name, stage) in enumerate(self._runs()):
                experiment = self._create(stage)
                if writing and not number:
                    write_signed_config(self._folder, stored)
                summary["stages"][name] = experiment.run()
                if tuned := experiment.progress.tuned_keys():
                    stored["stages"][number] = unflatten(flatten(stored["stages"][number]) | tuned)
                if writing:
                    write_signed_config(self._folder, stored)
                    self._folder.write_summary(summary)
        return summary

    def _runs(self) -> Iterator[tuple[str, Config]]:
        """The config of each stage's own run."""
        load = self.config.load
        for offset, (name, stage) in enumerate(self._stages.items()):
            outdir = str(Path(self.outdir, name))
            seed = _seed_of_stage(stage, offset, outdir)
            own = {"outdir": outdir, "load": load, "seed": seed, "restore": True}
            yield name, unannounced(replace(stage, own))
            load = outdir
