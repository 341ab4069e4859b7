"""The gauge file that a run starts from."""

import hashlib
import logging
from functools import cache
from pathlib import Path

import numpy as np

from l2hmc.configs.schema.config import Config
from l2hmc.distributed.parts import handed_out
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError
from l2hmc.gauge import GaugeField, read_gauge
from l2hmc.lattice.fields import Lattice
from l2hmc.storage.files import explained
from l2hmc.storage.scratch import on_disk

_log = logging.getLogger(__name__)


def _digest(config: Config) -> str | None:
    """Of the gauge file that `start=` names, if there is one."""
    if not (config.starts_from_a_file and (path := Path(config.start).expanduser()).is_file()):
        return None
    with explained("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def start_digest(config: Config, earlier: Config | None) -> str | None:
    """The value of `start_sha256`. A run keeps the one that it began with."""
    if earlier and earlier.start_sha256:
        return earlier.start_sha256
    return config.start_sha256 or _digest(config)


def offer_start_file(lattice: Lattice, config: Config, ranks: Ranks) -> None:
    """Adds the file that `start=` names to the lattice's starts. It is read when first needed."""

    def whole() -> GaugeField:
        if not Path(config.start).expanduser().exists():
            names = ", ".join(config.group.starts)
            raise ConfigError(f"start={config.start}: use {names} or a gauge file that exists")
        if config.start_sha256 not in (None, _digest(config)):
            raise ConfigError(
                f"start={config.start} has changed: it is not the file that start_sha256 names. "
                "Restore it, or begin a run in another outdir with start_sha256=null"
            )
        stored = read_gauge(config.start, lattice.shape)
        if stored.boundary == "open" and not lattice.is_open:
            raise ConfigError(
                f"start={config.start} has open boundaries in time: set dynamics.boundary=open"
            )
        for notice in stored.notices:
            _log.warning("%s: %s", config.start, notice)
        if stored.links.shape != lattice.link_shape:
            raise ConfigError(
                f"start={config.start} holds a {list(stored.latvolume)} lattice of {stored.group}, "
                "and this run is "
                f"{config.dynamics.group} with dynamics.latvolume={list(lattice.shape)}"
            )
        return stored

    @cache
    def links() -> np.ndarray:
        """Of ranks that share a lattice, the first reads the file onto its disk."""
        if not ((partition := lattice.geometry.partition) and ranks.group):
            stored = whole()
            return (
                lattice.filled(stored.links[None])[0] if stored.boundary == "open" else stored.links
            )
        own = np.empty(
            (len(lattice.shape), *lattice.geometry.held_shape, *lattice.group.link_shape), complex
        )
        with on_disk(Path(config.outdir or ".")):
            handed_out(ranks.group, partition, whole().links if ranks.leads else None, own)
        return own if own[0, -1].any() else lattice.filled(own[None])[0]

    lattice.starts.setdefault(config.start, lambda rng, beta: links())
