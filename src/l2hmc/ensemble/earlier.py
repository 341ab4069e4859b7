"""The analysis that a folder holds already. Only the same ensemble may take its place."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from l2hmc.ensemble.measuring import Keys, Measured, identity
from l2hmc.errors import StorageError
from l2hmc.gauge import read_gauge
from l2hmc.storage import migrate
from l2hmc.storage.folder import RunFolder, read_record
from l2hmc.storage.history import open_history

SAMPLER = "files"
_SAME_PLAQUETTE = 1e-12
_MOST_FILES_READ = 50


def stored_keys(folder: RunFolder) -> tuple[Keys, bool]:
    """Its keys, and whether its flow time was found from the scales."""
    if (path := folder.path / "analysis.json").exists():
        record = read_record(path)
        return migrate.analysis_keys(record["keys"]), record["from_scales"]
    if taken := folder.results([SAMPLER]):
        raise StorageError(f"{taken[0]} belongs to no analysis: choose another folder")
    return {}, False


class EarlierFiles:
    """It knows them by their plaquettes, which a move or a conversion does not change."""

    def __init__(self, folder: RunFolder, measured: Measured) -> None:
        self._folder, self._measured, self._names = folder, measured.plaquettes, set[str]()
        self._plaquettes = np.sort(list(measured.plaquettes.values()))
        with suppress(StorageError), open_history(folder.history(SAMPLER)) as history:
            self._plaquettes = np.sort(history["plaqs"].values, None)
            self._names = {Path(name).stem for name in history["file"].values.ravel()}

    def include(self, plaquette: float) -> bool:
        place = np.searchsorted(self._plaquettes, plaquette - _SAME_PLAQUETTE)
        return bool((self._plaquettes[place : place + 1] < plaquette + _SAME_PLAQUETTE).any())

    def refuse_others(self, paths: Iterable[Path], latvolume: list[int] | None) -> None:
        """At least one of the `paths` must be among them, if there are any."""
        if not len(self._plaquettes):
            return
        unread = []
        for path in paths:
            with suppress(StorageError):
                if (plaquette := self._measured.get(repr(identity(path)))) is None:
                    unread.append(path)
                elif self.include(plaquette):
                    return
        for path in sorted(unread, key=lambda p: p.stem not in self._names)[:_MOST_FILES_READ]:
            with suppress(StorageError):
                if self.include(read_gauge(path, latvolume).plaqs):
                    return
        raise StorageError(
            f"{self._folder.path} holds the analysis of other files: choose another folder, or "
            "name those files too"
        )
