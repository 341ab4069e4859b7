"""A rank of the tests' jobs: runs each list of overrides in the JSON argument, in one process."""

import gc
import json
import os
import sys
import time
from pathlib import Path

import l2hmc.report.figure_list
from l2hmc.configs import get_experiment
from l2hmc.launch import detect
from l2hmc.observables.measurer import Measurer

sys.path.append(str(Path(__file__).parents[1]))
from support import quick_config

gc.set_threshold(100_000, 50, 1000)
Path(f"rank{detect().rank}.pid").write_text(str(os.getpid()))
l2hmc.report.figure_list.run_figures = lambda *_: {}
if pause := float(os.environ.get("PAUSE_A_STEP", 0)):  # leaves a test the time to kill a rank
    advance = Measurer.advance
    Measurer.advance = lambda *arguments: time.sleep(pause) or advance(*arguments)
for overrides in json.loads(sys.argv[1]):
    get_experiment(quick_config(*overrides)).run()
