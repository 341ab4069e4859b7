"""A run of several stages. Each is a run of its own in a sub-folder, loading the one before."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from l2hmc.analysis.summary import FORMAT
from l2hmc.configs.keys import OPERATIONAL, among
from l2hmc.configs.schema import Config
from l2hmc.configs.stages import stage_configs
from l2hmc.configs.validate import flat_values, replace, validate
from l2hmc.errors import ConfigError, StorageError
from l2hmc.experiment.origin import folder_for
from l2hmc.experiment.resources import check_memory


class StagedExperiment:
    def __init__(self, config: Config, create: Callable[[Config], Any]) -> None:
        self._folder, self._create = folder_for(config), create
        self.outdir = self._folder.path
        earlier = self._earlier(config)
        if config.seed is None:
            config = replace(
                config, {"seed": earlier.seed if earlier else secrets.randbelow(2**32)}
            )
        self.config = replace(config, {"outdir": str(self.outdir)})
        self._stages = stage_configs(self.config)
        for stage in self._stages.values():
            check_memory(stage)
        if earlier:
            self._check_resumable(earlier)

    def _earlier(self, config: Config) -> Config | None:
        if not (results := self._folder.results()):
            return None
        if not config.restore or results[0] != self._folder.config:
            raise StorageError(
                f"{self.outdir} holds a run without stages, or restore=false: choose another outdir"
            )
        return validate(self._folder.read_config())

    def _check_resumable(self, earlier: Config) -> None:
        """Later stages rest on the weights of earlier ones, so stages may only be appended."""
        before, now = flat_values(earlier), flat_values(self.config)
        now["stages"] = now["stages"][: len(before["stages"]) or None]
        free = [key for key in OPERATIONAL if key != "steps.nera"]
        if changed := [key for key in now if now[key] != before[key] and not among(key, free)]:
            raise ConfigError(
                f"cannot resume {self.outdir} with other {', '.join(changed)}: "
                "repeat its settings, or choose another outdir"
            )

    def run(self) -> dict[str, Any]:
        """Returns what summary.json holds: each stage's summary, by its folder."""
        summary: dict[str, Any] = {"format": FORMAT, "name": self.config.name, "stages": {}}
        with self._folder.locked():
            self._folder.write_config(self.config.model_dump(mode="json"))
            load = self.config.load
            for offset, (name, stage) in enumerate(self._stages.items()):
                outdir, seed = str(Path(self.outdir, name)), ((stage.seed or 0) + offset) % 2**64
                own = {"outdir": outdir, "load": load, "seed": seed, "restore": True}
                summary["stages"][name] = self._create(replace(stage, own)).run()
                self._folder.write_summary(summary)
                load = outdir
        return summary
