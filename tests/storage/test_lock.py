import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from l2hmc.errors import StorageError
from l2hmc.storage import lock
from l2hmc.storage.lock import locked

FOLDER = Path("a/run")


def test_of_many_writers_at_once_no_two_are_inside():
    inside, counts, start = [], [], threading.Barrier(6)

    def write(_):
        start.wait()
        with suppress(StorageError), locked(FOLDER):
            inside.append(1)
            time.sleep(0.02)
            counts.append(len(inside))
            inside.pop()

    FOLDER.mkdir(parents=True)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(30)))
    assert set(counts) == {1} and not list(FOLDER.iterdir())


def test_the_claim_of_a_dead_process_or_in_a_copy_holds_nothing():
    script = "import os, pathlib, l2hmc.storage.lock as a\n"
    script += "with a.locked(pathlib.Path('a/run')): os._exit(0)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(list(FOLDER.iterdir())) == 1
    with locked(FOLDER):
        with pytest.raises(StorageError, match="in use by another process"), locked(FOLDER):
            pass
        with locked(shutil.copytree(FOLDER, Path("copy"))):
            pass
    assert not list(FOLDER.iterdir())


def test_another_machine_holds_a_folder_while_it_renews_its_claim(monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.02)
    with locked(FOLDER):
        (claim,) = FOLDER.iterdir()
        text = json.dumps(json.loads(claim.read_text()) | {"machine": "another"})
        claim.write_text(text)
        with pytest.raises(StorageError, match="in use"), locked(FOLDER):
            pass
    FOLDER.mkdir(parents=True)
    claim.write_text(text)
    os.utime(claim, (time.time() - 59.8,) * 2)
    with locked(FOLDER):
        assert not claim.exists()


def test_a_folder_that_stays_empty_is_removed():
    with locked(FOLDER):
        assert FOLDER.is_dir()
    assert not list(Path().iterdir())
