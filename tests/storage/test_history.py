import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from l2hmc.errors import StorageError
from l2hmc.storage.columns import Column
from l2hmc.storage.history import HistoryWriter, open_history

COLUMNS = {
    "q": Column("charge"),
    "loss": Column("loss", per_chain=False),
    "energy": Column("energy", ("leapfrog",), coords={"leapfrog": [5, 7]}, units="GeV"),
}


def fill(writer, values):
    for value in values:
        writer.append({"q": np.full(3, value), "loss": value, "energy": np.full((2, 3), value)})
    writer.flush()


def stored(path):
    with open_history(path) as history:
        assert history["energy"].dims == ("chain", "draw", "leapfrog")
        assert history["energy"].attrs == {"long_name": "energy", "units": "GeV"}
        assert history["leapfrog"].values.tolist() == [5, 7]
        assert history["draw"].values.tolist() == list(range(history.sizes["draw"]))
        assert (history["q"] == history["loss"]).all() and (history["energy"] == history["q"]).all()
        return history["loss"].values.tolist()


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 200), st.none() | st.floats(0, 1)), max_size=5))
@pytest.mark.slow
def test_appends_and_rollbacks_keep_exactly_the_right_rows(actions):
    path = Path(tempfile.mkdtemp(dir="."), "history.h5")
    writer, expected = HistoryWriter(path, 0, COLUMNS, {}), []
    for turn, (count, kept_share) in enumerate(actions):
        if kept_share is not None:
            expected = expected[: int(kept_share * len(expected))]
            writer = HistoryWriter(path, len(expected), COLUMNS, {})
        expected += (values := [1000.0 * turn + index for index in range(count)])
        fill(writer, values)
        assert stored(path) == expected


def test_the_file_of_an_open_reader_never_changes(tmp_path):
    path = tmp_path / "history.h5"
    writer = HistoryWriter(path, 0, COLUMNS, {})
    fill(writer, [1.0])
    with path.open("rb") as unlocked, open_history(path) as early:
        before = path.read_bytes()
        for value in (2.0, 3.0, 4.0):
            fill(writer, [value])
            assert stored(path)[-1] == value
        assert early["loss"].values[0] == 1 and unlocked.read() == before
    writer.close()
    assert stored(path) == [1, 2, 3, 4]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.slow
def test_the_buffer_is_bounded(tmp_path):
    writer = HistoryWriter(tmp_path / "history.h5", 0, {"q": COLUMNS["q"]}, {})
    for _ in range(5):
        assert not list(tmp_path.iterdir())
        writer.append({"q": np.zeros(10**6)})
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) > 0
    assert not (tmp_path / "history.h5").exists()


def test_a_history_shorter_than_its_checkpoint_is_refused(tmp_path):
    fill(HistoryWriter(tmp_path / "history.h5", 0, COLUMNS, {}), [1.0])
    with pytest.raises(StorageError, match="has 1 rows"):
        HistoryWriter(tmp_path / "history.h5", 2, COLUMNS, {})
