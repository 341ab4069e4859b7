"""Gauge files in a run: the one that it starts from, and those that it saves."""

import logging
from functools import cache
from pathlib import Path

import numpy as np

from l2hmc.configs.dynamics import GROUPS
from l2hmc.configs.schema import Config
from l2hmc.errors import ConfigError
from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.lattice.protocol import Lattice

_log = logging.getLogger(__name__)

_ACTIONS = {0.0: "wilson", -1 / 12: "luescher_weisz", -0.331: "iwasaki", -1.4088: "dbw2"}


def offer_start_file(lattice: Lattice, config: Config) -> None:
    """Adds the file that `start=` names to the lattice's starts. It is read when first needed."""

    @cache
    def links() -> np.ndarray:
        if not Path(config.start).expanduser().exists():
            names = ", ".join(GROUPS[config.dynamics.group].starts)
            raise ConfigError(f"start={config.start}: use {names} or a gauge file that exists")
        stored = read_gauge(config.start, lattice.shape)
        if stored.boundary != "periodic":
            raise ConfigError(
                f"start={config.start} has open boundaries in time, and a run is periodic"
            )
        for notice in stored.notices:
            _log.warning("%s: %s", config.start, notice)
        if stored.latvolume != lattice.shape:
            raise ConfigError(
                f"start={config.start} holds a {list(stored.latvolume)} lattice, and this run is "
                f"{config.dynamics.group} with dynamics.latvolume={list(lattice.shape)}"
            )
        return stored.links

    lattice.starts.setdefault(config.start, lambda rng, beta: links())


def save_configurations(folder: Path, config: Config, x: np.ndarray, draw: int, first: int) -> None:
    """Writes a file for each chain, from number `first` on. A resumed run writes the same ones."""
    suffix = config.save_gauge.format or GROUPS[config.dynamics.group].gauge_formats[0]
    action = "custom" if config.action_terms else _ACTIONS.get(config.c1, "plaquette_rectangle")
    for chain, links in enumerate(x, first):
        write_gauge(
            folder / f"chain{chain:04d}-{draw:08d}.{suffix}",
            links,
            action=action,
            beta=config.annealing_schedule.beta_final,
            c1=config.c1,
            trajectory=draw,
        )
