"""Measures gauge files in parallel, and keeps each result so that no file is measured twice."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from l2hmc.configs.schema.dynamics import WilsonLoops
from l2hmc.configs.schema.parts import NAMED_OBSERVABLES
from l2hmc.configs.schema.quarks import misfits
from l2hmc.errors import StorageError
from l2hmc.gauge import GaugeField, read_gauge
from l2hmc.groups import Group
from l2hmc.lattice.arguments import Links
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.functions import BYTES_A_NUMBER
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.static_loops import LoopSettings
from l2hmc.lattice.wilson_flow import flow_times
from l2hmc.observables.flow_scales import time_of_both_scales
from l2hmc.observables.measurer import Measurer
from l2hmc.observables.mesons import Mesons
from l2hmc.observables.standard import built_in
from l2hmc.quarks.operator import Couplings
from l2hmc.storage import migrate
from l2hmc.storage.files import explained
from l2hmc.storage.gauge.field import Refusal, check_memory
from l2hmc.time_slices import SHORTEST_OPEN_TIME

FORMAT = 1  # of measured.jsonl
_SAMPLE_NUMBERS = 16

Keys = dict[str, Any]  # flow.time, flow.step, observables, latvolume, and those of the observables
Entry = dict[str, Any]  # one file's line in measured.jsonl


class Failure(NamedTuple):
    path: Path
    error: StorageError


def loop_keys(keys: Keys) -> WilsonLoops:
    prefix = "wilson_loops."
    return WilsonLoops(
        **{k.removeprefix(prefix): a for k, a in keys.items() if k.startswith(prefix)}
    )


def valence_quarks(keys: Keys) -> list[Couplings]:
    """Those at which mesons are measured, if they are."""
    kappas = keys["mesons.kappa"] if "mesons" in keys["observables"] else ()
    return [Couplings(kappa, keys["mesons.csw"], keys["quarks.boundary"]) for kappa in kappas]


def identity(path: Path) -> list[Any]:
    """What tells that a file is still the one that was measured."""
    with explained("read", path):
        status = path.stat()
        return [str(path.resolve()), status.st_size, status.st_mtime_ns]


def links_of(stored: GaugeField) -> Links:
    return Links(stored.links[None], threads=1, boundary=stored.boundary)


class Workers:
    """Threads that each hold one configuration. The kernels run outside Python's lock."""

    def __init__(self, keys: Keys, count: int) -> None:
        self._keys, self._count, self._own = keys, count, threading.local()
        self.flow_step = keys["flow.step"]

    def each(self, work: Callable[[Path], Any], paths: Sequence[Path]) -> Iterator[Any]:
        """The results in order, with a `Failure` for each file that cannot be used."""

        def attempt(path: Path) -> Any:
            try:
                return work(path)
            except Refusal as refusal:
                return Failure(path, StorageError(f"{path}: {refusal}"))
            except StorageError as error:
                return Failure(path, error)

        pool = ThreadPool(self._count)  # its threads, unlike an executor's, hold up no exit
        try:
            yield from pool.imap(attempt, paths)
        finally:
            pool.terminate()

    def read(self, path: Path) -> GaugeField:
        stored = read_gauge(path, self._keys["latvolume"])
        if stored.boundary == "open" and stored.latvolume[0] < SHORTEST_OPEN_TIME:
            raise Refusal(f"open boundaries need T of at least {SHORTEST_OPEN_TIME}")
        check_memory(stored.links.size * BYTES_A_NUMBER)
        if min(stored.latvolume) < 2:
            raise Refusal(f"its extents {list(stored.latvolume)} are not all at least 2")
        if misfit := loop_keys(self._keys).misfit(stored.latvolume):
            raise Refusal(misfit)
        for misfit in misfits([own.kappa for own in valence_quarks(self._keys)], stored.latvolume):
            raise Refusal(misfit)
        return stored

    def tools(self, lattice: Lattice) -> Measurer:
        """This thread's observables."""
        if getattr(self._own, "lattice", None) is not lattice:
            keys = self._keys
            chosen = [n for n in keys["observables"] if len(lattice.shape) >= NAMED_OBSERVABLES[n]]
            flow = (0.0 if keys["flow.time"] == "scales" else keys["flow.time"], keys["flow.step"])
            loops = LoopSettings(**loop_keys(keys).to_dict())
            valence = valence_quarks(keys)
            mesons = [Mesons(lattice, valence, keys["mesons.sources"])] if valence else []
            steps = keys.get("glueballs.steps", ())
            observables = built_in(lattice, flow_times(*flow), chosen, loops, steps)
            self._own.tools, self._own.lattice = Measurer([observables], mesons), lattice
        return self._own.tools

    def time_of_scales(self, path: Path) -> tuple[tuple[Group, tuple[int, ...]], float]:
        lattice = (links := links_of(self.read(path))).lattice
        kind = lattice.group, lattice.shape
        if lattice.group.abelian:
            return kind, 0.0
        return kind, time_of_both_scales(lattice, links.field(), self.flow_step)

    def measure(self, path: Path) -> Entry:
        entry: Entry = {"file": identity(path), "keys": self._keys}
        stored = self.read(path)
        lattice = (links := links_of(stored)).lattice
        measurer = self.tools(lattice)
        # A few of its numbers tell a copy of this configuration, also in another format.
        sample = stored.links.flat[:: max(stored.links.size // _SAMPLE_NUMBERS - 1, 1)].real
        entry |= {"group": stored.group, "latvolume": list(stored.latvolume)}
        entry |= {"metadata": stored.metadata, "boundary": stored.boundary}
        entry |= {"notices": stored.notices, "sample": sample.tolist()}
        x = links.field()
        del stored, links
        # The sources follow from the field, so they are the same in any file and any order.
        noise = Noise(lattice, True, (sample.astype(np.float32).tobytes().hex(),))
        values = measurer.measure(x) | measurer.measure_occasional(x, 0, noise, 1)
        return entry | {"values": {name: a[..., 0].tolist() for name, a in values.items()}}


class Measured:
    """measured.jsonl: a line for each measured file. A kill can only cut off the last one."""

    def __init__(self, path: Path, keys: Keys) -> None:
        self._path, self._entries = path, dict[str, Entry]()
        self.plaquettes: dict[str, float] = {}  # by identity, whatever the keys were
        for entry in self._stored():
            if entry.get("format") != FORMAT:
                raise StorageError(f"{path} has format {entry.get('format')}: upgrade l2hmc")
            self.plaquettes[repr(entry["file"])] = entry["values"]["plaqs"]
            if migrate.analysis_keys(entry["keys"]) == keys:
                self._entries[repr(entry["file"])] = entry

    def _stored(self) -> Iterable[Entry]:
        with (
            explained("read", self._path),
            suppress(FileNotFoundError),
            self._path.open("rb") as file,
        ):
            for line in file:
                with suppress(ValueError, KeyError, TypeError):  # that file is measured again
                    entry = json.loads(line)
                    if entry["file"] and entry["keys"] and "plaqs" in entry["values"]:
                        yield migrate.measured_file(entry)

    def get(self, path: Path) -> Entry | None:
        with suppress(StorageError):
            return self._entries.get(repr(identity(path)))
        return None

    def add(self, entry: Entry) -> None:
        self._entries[repr(entry["file"])] = entry
        with explained("write", self._path):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps({"format": FORMAT, **entry}))
