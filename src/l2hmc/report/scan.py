"""What several runs show together: the tables and figures of a scan."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from l2hmc.errors import ConfigError, StorageError
from l2hmc.report.comparison import compare_runs, plot_comparison, varied
from l2hmc.report.export import save_figure_and_data, save_table
from l2hmc.report.folders import read_runs
from l2hmc.report.reweighting import Peak, susceptibility_peak
from l2hmc.report.run import Run
from l2hmc.storage.lock import locked
from l2hmc.storage.results import renewed_results

_USUAL = (
    "plaqs",
    "Q2",
    "t0",
    "w0",
    "chi_top_t0_squared",
    "string_tension",
    "r0",
    "glueball_mass",
    "polyakov_abs",
    "pion_mass",
    "pcac_mass",
)


class Scan:
    """`observables` and `against` name columns of `compare_runs`. Without them, it chooses."""

    def __init__(
        self, runs: list[Run], observables: Sequence[str] = (), against: Sequence[str] = ()
    ) -> None:
        self._runs, self.frame = runs, compare_runs(runs)
        self.against = list(against) or ([] if self.frame.empty else varied(self.frame) or ["run"])
        samplers = [sampler for run in runs for sampler in run.summary["samplers"].values()]
        own = [key for sampler in samplers for key in sampler["tabled"]]
        usual = [key for key in dict.fromkeys([*_USUAL, *own]) if key in self.frame]
        if all(sampler.get("flow_time") == 0 for sampler in samplers):  # Q is then noise
            usual = [key for key in usual if key != "Q2"]
        self.observables = list(observables) or [k for k in usual if self.frame[k].count() > 1]

    @cached_property
    def peaks(self) -> dict[str, Peak]:
        """That of the Polyakov loop, for each lattice that is shorter in time than in space."""

        def theory(run: Run) -> tuple[str, list[int]]:
            return run.record["group"], run.record["latvolume"]

        found, mixed = {}, len({run.record["group"] for run in self._runs}) > 1
        for (group, extents), runs in groupby(sorted(self._runs, key=theory), theory):
            with suppress(ConfigError):
                if len(extents) == 4 and extents[0] < min(extents[1:]):
                    name = f"{group}-" * mixed + "x".join(map(str, extents))
                    found[name] = susceptibility_peak(runs)
        return found

    def figures(self) -> Iterator[tuple[str, Figure]]:
        for volume, peak in self.peaks.items():
            yield f"peak-{volume}", peak.figure()
        for key in self.against:
            for observable in self.observables:
                yield f"{observable}-against-{key}", plot_comparison(self.frame, key, observable)
            if self.frame["tau_int"].count():
                yield f"speed-against-{key}", plot_comparison(self.frame, key)

    def save(self, folder: Path, figures: bool = True) -> None:
        save_table(self.frame, folder / "tables" / "comparison")
        rows = [
            {"volume": volume, "quantity": name, "value": found["mean"], "error": found["error"]}
            for volume, peak in self.peaks.items()
            for name, found in (("beta_c", peak.beta), ("chi_polyakov", peak.height))
            if found
        ]
        if rows:
            save_table(pd.DataFrame(rows), folder / "tables" / "peaks")
        for name, figure in self.figures() if figures else ():
            save_figure_and_data(figure, folder / "plots" / name)


def close_sweep(outdirs: list[Path], figures: bool = True) -> None:
    """Compares all runs in the sweep's folder, prints any peak, and saves the results there."""
    folder = Path(os.path.commonpath([path.absolute().parent for path in outdirs]))
    if not (folder / "multirun.yaml").exists():  # the runs lie in folders of their own
        return
    try:
        scan = Scan(read_runs(folder))
    except StorageError as error:
        print(f"The runs are not compared: {error}")
        return
    if not scan.frame.empty:
        with locked(folder), renewed_results(folder) as scratch:
            scan.save(scratch, figures)
        places = [str(folder / name) for name in ("tables", *["plots"] * figures)]
        print(f"\nThe runs are compared in {' and '.join(places)}.")
    for volume, peak in scan.peaks.items():
        print(f"{volume}: {peak}")
