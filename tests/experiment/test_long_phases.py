"""Long work shows the time left, and answers a signal."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from l2hmc.errors import Interrupted
from l2hmc.samplers.heatbath.transitions import HeatBath
from support import SU3, after_calls, assert_same_histories

SETTINGS = [*SU3, "samplers=[heatbath]", "heatbath.overrelax=1", "heatbath.updates=1", "nchains=1"]
SETTINGS += ["heatbath.thermalise=5", "steps.print=1000"]


def test_each_phase_logs_the_time_left(make, monkeypatch):
    monkeypatch.setattr("l2hmc.countdown.SECONDS_BETWEEN_LINES", 0.0)
    make(*SETTINGS, "heatbath.updates=null", "hmc.tune_seconds=0.3", "outdir=run").run()
    log = Path("run/run.log").read_text()
    for line in (r"thermalising the start 2/5, ", r"tuning for .*about ", r"heatbath 4/10 .*\("):
        assert re.search(rf"{line}\d+ s left", log), line


@pytest.mark.parametrize("calls", [3, 12], ids=["in the start", "in a draw"])
def test_a_signal_ends_a_long_step_and_nothing_is_lost(make, monkeypatch, calls):
    def endless_work():
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
        pytest.fail("the signal was ignored")

    with monkeypatch.context() as patch, pytest.raises(Interrupted) as stop:
        after_calls(patch, HeatBath, "step", calls, endless_work)
        make(*SETTINGS, "outdir=parts").run()
    assert stop.value.signal_number == signal.SIGTERM
    for outdir in ("parts", "whole"):
        make(*SETTINGS, f"outdir={outdir}").run()
    assert_same_histories("whole", "parts", ["heatbath"])
