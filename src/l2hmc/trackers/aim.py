"""Aim."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import aim

from l2hmc.trackers.protocol import Tracker


class Client(Tracker):
    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        kept, repo = folder / "id", Path(config["aim_repo"] or folder).expanduser()
        repo.mkdir(parents=True, exist_ok=True)
        self._run = aim.Run(
            kept.read_text().strip() if kept.exists() else None,
            repo=aim.Repo(str(repo), init=not (repo / ".aim").exists()),
            experiment="l2hmc",
            force_resume=True,  # after a kill, its lock is still there
            system_tracking_interval=None,
            log_system_params=False,
            capture_terminal_logs=False,
        )
        kept.write_text(self._run.hash)
        if config["name"]:
            self._run.name = config["name"]
        self._run["config"] = dict(config)

    def metrics(self, stage: str, step: int, values: Mapping[str, float]) -> None:
        self._run.track(dict(values), step=step, context={"stage": stage})

    def results(self, summary: Mapping[str, Any], plots: list[str]) -> None:
        self._run["summary"] = dict(summary)
        for path in plots:
            self._run.track(aim.Image(path), name=Path(path).stem)

    def close(self) -> None:
        self._run.close()
