"""Weights & Biases."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from l2hmc.trackers.protocol import Tracker


class Client(Tracker):
    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        import wandb

        self._wandb, self._stages = wandb, set[str]()
        setup = {
            k.removeprefix("wandb.setup."): a for k, a in config.items() if "wandb.setup." in k
        }
        kept = folder / "id"
        earlier = kept.read_text().strip() if kept.exists() else None
        setup["id"] = setup["id"] or earlier or secrets.token_hex(6)
        if setup["id"] == earlier:
            setup["resume"] = "allow"
        self._events = folder.with_name("tensorboard") if setup.pop("sync_tensorboard") else None
        # Left alone, it would collect the command line, the machine's details and the terminal.
        quiet = dict.fromkeys(("x_disable_meta", "x_disable_stats", "x_disable_machine_info"), True)
        quiet |= {"x_save_requirements": False, "disable_git": True, "silent": True}
        own = dict(setup.pop("settings") or {})
        own.pop("start_method", None)  # wandb has dropped it, and this is a process of its own
        settings = wandb.Settings(**{**quiet, "console": "off", **own})
        recorded = {**(setup.pop("config") or {}), **config}
        self._run = wandb.init(
            dir=folder, name=config["name"], config=recorded, settings=settings, **setup
        )
        kept.write_text(setup["id"])
        if setup["save_code"]:
            self._run.log_code(str(Path(__file__).parents[1]), name="l2hmc-source")

    def metrics(self, stage: str, step: int, values: Mapping[str, float]) -> None:
        if stage not in self._stages:
            self._stages.add(stage)
            self._run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
        self._run.log({f"{stage}/{name}": a for name, a in {**values, "step": step}.items()})

    def results(self, summary: Mapping[str, Any], plots: list[str]) -> None:
        self._run.log({f"plots/{Path(path).stem}": self._wandb.Image(path) for path in plots})
        self._run.summary.update(dict(summary))

    def close(self) -> None:
        for events in self._events.glob("events.*") if self._events else ():
            self._run.save(str(events), base_path=str(events.parent), policy="end", glob=False)
        self._run.finish()
