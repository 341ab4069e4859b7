"""A run folder, read for analysis. The run need not have finished."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import xarray as xr

from l2hmc.analysis.summary import summarise_run
from l2hmc.analysis.table import comparison_rows
from l2hmc.build import registry
from l2hmc.errors import ConfigError
from l2hmc.storage import migrate
from l2hmc.storage.folder import RunFolder
from l2hmc.storage.history import open_history
from l2hmc.storage.results import renewed_results

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def title(record: Mapping[str, Any]) -> str:
    beta = "" if record["beta"] is None else f"beta {record['beta']:g}"
    quarks = record["quarks"]
    parts = [
        f"{record['group']} {'x'.join(map(str, record['latvolume']))}",
        record["boundary"] == "open" and "open in time",
        beta,
        quarks and f"{quarks['flavours']} flavours, kappa {quarks['kappa']:g}",
        quarks.get("csw") and f"c_sw {quarks['csw']:g}",
        record["framework"],
    ]
    return (f"{record['name']}: " if record["name"] else "") + ", ".join(filter(None, parts))


# A history up to this size is read once. A larger one is read in parts, whenever it is used.
_MOST_LOADED_BYTES = 2**26


class Run:
    """`summary`, `histories`, `table`, `tables`, `figures` and `figure` are public."""

    def __init__(self, path: Path, record: Mapping[str, Any], name: str | None = None) -> None:
        self.folder, self.record, self.name = RunFolder(path), record, name or record["name"]
        self.title = title({**record, "name": self.name})
        self._files = {
            name: open_history(self.folder.history(name), stage["rows"])
            for name, stage in record["stages"].items()
            if stage["rows"]
        }
        # Rows beyond the record's count have no time on the clock yet.
        self.histories: dict[str, xr.Dataset] = {
            name: migrate.history(file.isel(draw=slice(record["stages"][name]["rows"])))
            for name, file in self._files.items()
        }

    def __repr__(self) -> str:
        draws = ", ".join(f"{name} {h.sizes['draw']}" for name, h in self.histories.items())
        return f"<Run {self.title}, in {self.folder.path}; draws: {draws or 'none'}>"

    @cached_property
    def _loaded(self) -> dict[str, xr.Dataset]:
        """The histories for the analysis."""
        small = {n: h for n, h in self.histories.items() if h.nbytes <= _MOST_LOADED_BYTES}
        return self.histories | {name: history.compute() for name, history in small.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        for file in self._files.values():
            file.close()

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise_run(self.record, self._loaded, registry.ALL)

    def table(self, spelled_out: bool = False) -> "pd.DataFrame":
        """The closing table of the run, as text with errors. Its rows have short names."""
        import pandas as pd

        header, *rows = comparison_rows(self.summary, spelled_out) or [[""]]
        return pd.DataFrame(rows, columns=header).set_index("").rename_axis(None)

    @cached_property
    def _plots(self) -> dict[str, Callable[[], "Figure"]]:
        from l2hmc.report.figure_list import run_figures  # matplotlib takes a second to import

        return run_figures(self._loaded, self.summary, self.record, registry.ALL)

    @property
    def figures(self) -> list[str]:
        """The names of the figures that this run's data allow."""
        return list(self._plots)

    def figure(self, name: str, titled: bool = True) -> "Figure":
        if name not in self._plots:
            raise ConfigError(f"figure({name!r}): this run has {', '.join(self._plots) or 'none'}")
        figure = self._plots[name]()
        if titled:
            figure.suptitle(self.title, parse_math=False, fontsize="medium")
        return figure

    def tables(self) -> dict[str, "pd.DataFrame"]:
        """The results as numbers, each with its error, by the names of their files."""
        from l2hmc.report.export import result_tables

        return result_tables(self.summary)

    def save_results(self, figures: bool = True) -> None:
        """Writes the tables, each figure with its data, and summary.json."""
        from l2hmc.report.export import save_figure_and_data, save_table

        with renewed_results(self.folder.path) as folder:
            for name, table in self.tables().items():
                save_table(table, folder / "tables" / name)
            for name in self.figures if figures else ():
                save_figure_and_data(self.figure(name, titled=False), folder / "plots" / name)
        self.folder.write_summary(self.summary)
