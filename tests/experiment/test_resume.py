import errno
import os
import signal
import time
from itertools import count
from pathlib import Path

import pytest

from l2hmc.errors import ConfigError, Interrupted, StorageError
from l2hmc.observables.measurer import Measurer
from l2hmc.storage import files
from support import (
    SMALL,
    SWITCHES,
    after_calls,
    assert_same_histories,
    forked_command,
    histories,
    wait_for,
)


@pytest.mark.slow
def test_a_run_interrupted_again_and_again_equals_an_unbroken_one(make, framework, monkeypatch):
    # Eager dense layers are slow in TensorFlow, whose recorded runs resume them too.
    network = SWITCHES["dense regularised" if framework == "pytorch" else "equivariant"]
    settings = [f"framework={framework}", "start=hot", *network]
    settings += ["dynamics.nleapfrog=1", "steps.test=3"]
    make(*settings, "outdir=whole").run()
    for stops in count():
        number = (signal.SIGINT, signal.SIGTERM)[stops % 2]
        with monkeypatch.context() as patch:
            after_calls(patch, Measurer, "advance", 3, lambda n=number: os.kill(os.getpid(), n))
            try:
                make(*settings, "outdir=parts").run()
                break
            except Interrupted as stop:
                assert stop.signal_number == number
    assert stops >= 5
    assert_same_histories("whole", "parts")


@pytest.mark.slow
def test_a_disk_that_fills_at_any_write_loses_nothing(make, monkeypatch):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    settings = ["checkpoint_seconds=0", "steps.nepoch=2", "steps.test=4"]
    make(*settings, "outdir=whole").run()
    experiment = make(*settings, "outdir=parts")
    # Renames publish every file, so failing each in turn leaves every half-done state there is.
    for turn, calls in enumerate((*range(1, 9), 6, 7, 5, 8, 6, 7, 9)):
        with monkeypatch.context() as patch:
            after_calls(patch, Path, "replace", calls, fail)
            with pytest.raises(StorageError, match="No space left"):
                experiment.run()
        if turn % 2:  # the same object must recover too
            experiment = make(*settings, "outdir=parts")
    experiment.run()
    assert_same_histories("whole", "parts")


@pytest.mark.slow
def test_real_write_errors_are_reported_cleanly(make):
    settings = ["steps.test=400", "nchains=16"]
    with forked_command(*SMALL, *settings, "outdir=parts", file_size_limit=150_000) as process:
        process.join(120)
    said = Path("said").read_text()
    assert process.exitcode == 1 and "cannot write" in said and "Traceback" not in said
    make(*settings, "outdir=parts").run()
    make(*settings, "outdir=whole").run()
    assert_same_histories("whole", "parts")


@pytest.mark.slow
def test_real_kills_in_every_stage(make):
    settings = ["steps.nepoch=8", "steps.test=14", "steps.print=1"]
    log = Path("parts/run.log")
    command = [*SMALL, *settings, "outdir=parts", "checkpoint_seconds=0"]
    for line, number, status in [
        ("train 5/", signal.SIGKILL, -9),
        ("eval 5/", signal.SIGTERM, 143),
        ("hmc 5/", signal.SIGKILL, -9),
    ]:
        with forked_command(*command) as process:
            wait_for(lambda line=line: log.exists() and line in log.read_text())
            os.kill(process.pid, signal.SIGSTOP)
            assert histories("parts"), "the histories of a live run can be read"
            with pytest.raises(StorageError, match="in use by another process"):
                make(*settings, "outdir=parts").run()
            os.kill(process.pid, signal.SIGCONT)
            time.sleep(0.02)
            os.kill(process.pid, number)
            process.join(60)
            assert process.exitcode == status
    make(*settings, "outdir=parts").run()
    make(*settings, "outdir=whole").run()
    assert_same_histories("whole", "parts")


@pytest.mark.slow
def test_a_finished_run_can_be_repeated_and_lengthened(make):
    first = make("outdir=parts", "seed=null", "steps.test=3")
    assert first.run() == make("outdir=parts", "seed=null", "steps.test=3").run()
    make("outdir=parts", "seed=null").run()
    make("outdir=whole", f"seed={first.config.seed}").run()
    assert_same_histories("whole", "parts")


def test_further_training_keeps_the_earlier_evaluation_apart(make):
    experiment = make("outdir=run")
    untrained = experiment.evaluate("eval")
    experiment.train()
    assert not experiment.evaluate("eval").equals(untrained)
    assert Path("run/eval-earlier-1/history.h5").exists()


def test_refusals_leave_the_run_untouched(make):
    make("outdir=run", "steps.test=0").run()
    before = Path("run/checkpoint.h5").read_bytes()
    for change in ("annealing_schedule.beta_final=3", "dynamics.latvolume=[4,4]", "seed=5"):
        with pytest.raises(ConfigError, match=f"cannot resume .* with {change.split('=')[0]}"):
            make("outdir=run", change)
    with pytest.raises(StorageError, match="restore=false"):
        make("outdir=run", "restore=false")
    assert Path("run/checkpoint.h5").read_bytes() == before
    Path("run/checkpoint.h5").write_bytes(before[:-100])
    with pytest.raises(StorageError, match="damaged"):
        make("outdir=run")


def test_restore_false_runs_in_a_new_folder_and_save_false_keeps_no_checkpoint(make):
    for key in ("restore", "save"):
        experiment = make(f"outdir={key}", f"{key}=false")
        experiment.train()
        assert experiment.evaluate("hmc").sizes["draw"] == 8
        assert Path(key, "checkpoint.h5").exists() == (key == "restore")
    with pytest.raises(StorageError, match=r"no checkpoint\.h5"):
        make("outdir=save")


def test_an_outdir_that_is_a_file_is_refused(make):
    files.write_text(Path("taken"), "mine")
    with pytest.raises(StorageError, match="taken"):
        make("outdir=taken").run()
    assert Path("taken").read_text() == "mine"
