"""The gauge files that a run saves. Each says all that an analysis needs to judge it."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from l2hmc.build.theory import effective_c1, quark_couplings
from l2hmc.configs.schema.config import Config
from l2hmc.errors import StorageError
from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.runs.resuming import lasting_values
from l2hmc.storage.columns import Row
from l2hmc.storage.files import explained, move_aside
from l2hmc.storage.folder import RunFolder
from l2hmc.storage.notes import StageNotes

_ACTIONS = {0.0: "wilson", -1 / 12: "luescher_weisz", -0.331: "iwasaki", -1.4088: "dbw2"}


class SavedDraw(NamedTuple):
    sampler: str
    draw: int
    row: Row  # it begins with this rank's chains
    notes: StageNotes  # of the sampler's stage


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def run_name(config: Config, notes: StageNotes) -> str:
    """A digest of what decides a sampler's chains, so a repeated run writes the same files."""
    settings = {name: a for name, a in notes.get("settings", {}).items() if name != "tuned"}
    return _digest([lasting_values(config), settings, notes.get("updates")])


def _header(config: Config, saved: SavedDraw, first: int, place: int) -> dict[str, Any]:
    row, chain = saved.row, first + place
    header = {
        "action": _ACTIONS.get(config.c1, "plaquette_rectangle"),
        **{"beta": config.beta, "c1": config.c1, "trajectory": saved.draw},
        **{"run": saved.notes["run"], "sampler": saved.sampler, "chain": chain},
        **quark_couplings(config),
    }
    if "solver_failures" in row:
        header["solver_failed"] = row["solver_failures"][place]
    if config.action_terms:
        header |= {"action": "custom", "action_terms": _digest(config.action_terms)}
        header["effective_c1"] = effective_c1(config)
    if "rung" in row:
        header |= {"replica": row["rung"][:, place].argmin(), "replicas": len(row["rung"])}
        header["forgot_start"] = saved.notes.get("forgot_start", False)
    if "acc" in row:
        header["acceptance"] = row["acc"][place]
    if config.flow.time or config.group.abelian:
        header["charge"] = row["intQ"][place]
    return header


def save_configurations(
    folder: RunFolder, config: Config, saved: SavedDraw, x: np.ndarray, first: int
) -> None:
    """Writes a file for each chain, from number `first` on. A resumed run writes the same ones."""
    suffix = config.save_gauge.format or config.group.gauge_formats[0]
    for place, links in enumerate(x):
        path = folder.gauge(saved.sampler) / f"chain{first + place:04d}-{saved.draw:08d}.{suffix}"
        if path.exists():
            _keep_unless_from(saved.notes["run"], path)
        header = _header(config, saved, first, place)
        write_gauge(path, links, boundary=config.dynamics.boundary, **header)


def _keep_unless_from(run: str, path: Path) -> None:
    with suppress(StorageError):
        if read_gauge(path).metadata.get("run") == run:
            return
    kept = path.parent.with_name("gauge-earlier") / path.name
    with explained("move", path):
        kept.parent.mkdir(exist_ok=True)
        if kept.exists():
            move_aside(kept)
        path.rename(kept)
