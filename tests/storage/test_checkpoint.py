import h5py
import numpy as np
import pytest

from l2hmc.errors import StorageError
from l2hmc.storage.checkpoint import Checkpoint, read_checkpoint, write_checkpoint

ARRAYS = {"params/a.b": np.arange(6.0).reshape(2, 3), "chains/train": np.ones(4, np.float32)}


@pytest.fixture
def path(tmp_path):
    write_checkpoint(tmp_path / "c.h5", Checkpoint({"name": "β"}, {"updates": 3}, ARRAYS))
    return tmp_path / "c.h5"


def assert_intact(found):
    assert (found.config, found.progress) == ({"name": "β"}, {"updates": 3})
    np.testing.assert_equal(found.arrays, ARRAYS)


def test_damage_is_refused_or_harmless(path):
    assert_intact(read_checkpoint(path))
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for attempt in range(400):
        damaged = bytearray(whole)
        at = rng.integers(len(whole))
        damaged[at] ^= 1 << rng.integers(8)
        path.write_bytes(damaged if attempt % 4 else whole[:at])
        try:
            assert_intact(read_checkpoint(path))
        except StorageError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > 150


def test_a_later_format_asks_for_an_upgrade(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format"] = 99
    with pytest.raises(StorageError, match=r"format 99.*upgrade"):
        read_checkpoint(path)


def test_a_huge_claim_is_refused_before_allocation(path):
    with h5py.File(path, "r+") as file:
        file.create_dataset("huge", (10**7, 10**7), "f8", chunks=(10, 10))
    with pytest.raises(StorageError, match="claims more data"):
        read_checkpoint(path)
