"""Ends right after an exchange, while it still holds the process group, as DeepSpeed does."""

import atexit
import gc
import sys

import numpy as np
from torch import distributed

from l2hmc.configs import get_config
from l2hmc.distributed.connect import connect

atexit.register(gc.freeze)
engine = connect(get_config(["backend=DDP"])).engine
group = distributed.group.WORLD
sys.setswitchinterval(1)  # other threads now run only when this one gives way
for _ in range(3):
    assert engine.sum(np.ones(1)) == engine.size
