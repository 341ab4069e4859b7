"""Brings what earlier releases stored up to date, as it is read. No other module knows them."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from l2hmc.storage.config_text import escaped, unescaped

if TYPE_CHECKING:
    import xarray as xr

CONFIG_FORMAT = 3

Tree = dict[str, Any]

# A config of format 1 may lack these keys. These values give the run that it describes.
_ADDED_IN_2: Tree = {
    **dict.fromkeys(("ds_config", "samplers", "default_mode", "start_sha256")),
    **{name: [] for name in ("action_terms", "observables", "keep", "skip")},
    "remeasure": False,
    "trust": False,
    "figures": True,
    "rank_timeout": 300,
    "wandb": {"setup": {"settings": None, "config": None}},
    "steps": {"adaptive": False},
    "dynamics": {"integrator": "leapfrog"},
    "network": {"sweeps": 0},
    "heatbath": {"overrelax": None, "updates": None, "thermalise": 0},
    "tempering": dict.fromkeys(("replicas", "defect", "ladder", "local", "cycles"))
    | {"tune_seconds": 20},
    "bias": dict.fromkeys(("move", "smearing", "proposals", "cycles", "step_size"))
    | {"tolerance": 0.3},
    "wilson_loops": dict.fromkeys(("max_r", "max_t", "smearing", "weight")) | {"steps": 20},
}
_ADDED_IN_3: Tree = {
    "split": 1,
    "quarks": dict.fromkeys(("kappa", "mass"))
    | {"flavours": 0, "csw": 0.0, "boundary": "antiperiodic", "max_iterations": 20000},
    "bias": {"sweeps": 1, "local": None, "coordinate": None},
    "network": {"masks": "random"},
    "dynamics": {"boundary": "periodic"},
    "wilson_loops": {"off_axis": False},
    "glueballs": {"steps": [2, 6, 12, 20]},
    "transformation": {"custom": None, "sweeps": 1, "width": 8, "length": 2.0, "step_size": None},
    "mesons": {"kappa": [], "csw": None, "sources": 4, "every": 1},
    "hmc": dict.fromkeys(
        ("masses", "inner_steps", "solver", "tolerance", "action_tolerance", "twist")
    ),
}
# Every config that a run stored has these groups. A file that lacks one was typed by hand.
_GROUPS_OF_A_STORED_CONFIG = {
    *("wandb", "steps", "annealing_schedule", "dynamics", "hmc", "flow", "diffusion"),
    *("save_gauge", "network", "conv", "net_weights", "loss", "learning_rate", "optimizer"),
}

_MOVES = {"winding_acc": "hops accepted", "diffusion_acc": "diffusion accepted"}
_FIRST_SAMPLERS: dict[str, Tree] = {
    "eval": {"label": "learned", "tabled": _MOVES, "updates": 0},
    "hmc": {"label": "HMC", "tabled": _MOVES},
    "winding": {"label": "HMC + winding", "tabled": _MOVES},
}
# For each sampler, the group of keys and those of its settings that the clock chose.
_TUNED_BY_THE_CLOCK = {
    "heatbath": ("heatbath", ("overrelax", "updates")),
    "tempering": ("tempering", ("replicas", "defect", "ladder", "local", "cycles")),
    "eval": ("bias", ("cycles",)),
}


def _completed(tree: Mapping[str, Any], usual: Mapping[str, Any]) -> Tree:
    whole = dict(tree)
    for name, value in usual.items():
        if isinstance(value, dict) and isinstance(tree.get(name), Mapping):
            whole[name] = _completed(tree[name], value)
        whole.setdefault(name, value)
    return whole


def config(stored: Mapping[str, Any]) -> Tree:
    """A config of any format, as nested dicts, in today's format."""
    if (version := str(stored.get("format"))) not in ("1", "2"):
        return dict(stored)
    tree = {name: a for name, a in stored.items() if name != "streams"} | {"format": CONFIG_FORMAT}
    if not all(isinstance(tree.get(name), Mapping) for name in _GROUPS_OF_A_STORED_CONFIG):
        return tree
    tree = _completed(tree, _ADDED_IN_3)
    if version == "2":
        return tree
    tree = _completed(tree, _ADDED_IN_2)
    if tree["network"]["sweeps"] is None and tree["network"].get("patch") is not None:
        tree["network"]["sweeps"] = 0
    return tree


def config_file(path: Path, settings: Tree) -> Tree:
    """A run's own config.yaml of format 1 may hold a `${` that is plain text, and not escaped."""
    is_of_a_run = path.name == "config.yaml" and path.with_name("progress.json").exists()
    return escaped(unescaped(settings)) if is_of_a_run and settings.get("format") == 1 else settings


def checkpoint(header: Mapping[str, Any]) -> tuple[Tree, Tree]:
    """The config and the progress in a checkpoint's header."""
    tree, progress = config(header["config"]), header["progress"]
    if header["config"].get("format") != 1:
        return tree, progress
    stages = {
        name: stage | {"notes": _notes(name, stage["notes"], tree)} if stage["step"] else stage
        for name, stage in progress.get("stages", {}).items()
    }
    return tree, progress | {"stages": stages}


def _notes(name: str, stored: Tree, tree: Tree) -> Tree:
    """Those of a stage that has begun."""
    if name == "train":
        return stored
    notes = {"observables": tree["observables"], "measuring_seconds": None}
    notes |= {"forgot_start": tree["start"] == "exact"} | stored
    if not (settings := stored.get("settings")):
        return notes
    if name in _TUNED_BY_THE_CLOCK:
        group, keys = _TUNED_BY_THE_CLOCK[name]
        notes["keys"] = {f"{group}.{key}": settings[key] for key in keys if key in settings}
    if name == "eval" and "proposals" in settings and "step_size" not in settings:
        notes["settings"] = {"sweeps": 1} | settings
    if not tree["winding"] and (name == "winding" or "winding_acc" in stored.get("tabled", ())):
        notes["settings"] = {"hops": 1} | settings
    return notes


def progress(stored: Mapping[str, Any], config: Mapping[str, Any]) -> Tree:
    """The content of progress.json. `config` is that of its run, and empty for an analysis."""
    # Those had no quarks, and `is_wilson` matters only to groups that they did not have.
    stored = {"is_wilson": False, "quarks": {}, "boundary": "periodic", **stored}
    if "effective_c1" in stored:
        return dict(stored)
    known = {"forgot_start": config.get("start") == "exact"}
    stages = {
        name: known | _FIRST_SAMPLERS.get(name, {}) | stage
        for name, stage in stored["stages"].items()
    }
    c1 = config.get("c1") or stored.get("keys", {}).get("c1") or 0.0
    return {**stored, "stages": stages, "effective_c1": c1}


def history(stored: "xr.Dataset") -> "xr.Dataset":
    """An analysis whose chains of unequal length were joined gets them apart again."""
    import xarray as xr

    if "chain_of_file" not in stored.coords or stored.sizes["chain"] > 1:
        return stored
    lengths = np.bincount(stored["chain_of_file"].values[0])
    if len(lengths) == 1:
        return stored
    draws, dims = np.arange(lengths.max()), ("chain", "draw")
    present = draws < lengths[:, None]
    places = np.where(present, (lengths.cumsum() - lengths)[:, None] + draws, 0)
    joined = stored.isel(chain=0, drop=True).drop_vars("draw").rename(draw="file_number")
    parted = joined.isel(file_number=xr.DataArray(places, dims=dims))
    parted = parted.where(parted["plaqs"].copy(data=present)).assign_coords(
        {
            name: (dims, np.where(present, parted[name], padding))
            for name, padding in (("chain_of_file", -1), ("trajectory", -1), ("file", ""))
        }
        | {"chain": np.arange(len(lengths)), "draw": draws}
    )
    return parted.assign_attrs(stored.attrs)


def wrote_unlisted_results(folder: Path) -> bool:
    """Whether the plots and tables of a folder without a list of them are those of a run."""
    return (folder / "summary.json").exists()


def measured_file(stored: Mapping[str, Any]) -> Tree:
    """A line of measured.jsonl."""
    group = "U1" if len(stored["latvolume"]) == 2 else "SU3"
    return {"group": group, "boundary": "periodic", **stored}


def analysis_keys(stored: Mapping[str, Any]) -> Tree:
    """The keys in analysis.json and measured.jsonl."""
    on_axes = {"wilson_loops.off_axis": False} if "wilson_loops" in stored["observables"] else {}
    return {"wilson_loops.smearing": None, **on_axes, **stored}
