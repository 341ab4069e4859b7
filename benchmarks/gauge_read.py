"""The time and the memory that reading and verifying a gauge file takes, against its size."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.groups import GROUPS

print("| file | MB | seconds | ms per MB | peak memory / size |\n" + "| --- " * 5 + "|")
for name in ("8.nersc", "16.nersc", "16.ildg", "16.h5"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        write_gauge(path, GROUPS["SU3"].haar(np.random.default_rng(0), (4, *[int(path.stem)] * 4)))
        size, started = path.stat().st_size, time.perf_counter()
        read_gauge(path)
        seconds = time.perf_counter() - started
        tracemalloc.start()
        read_gauge(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    cells = [f"{value:.2f}" for value in (size / 1e6, seconds, 1e9 * seconds / size, peak / size)]
    print(f"| {path.stem}^4 {path.suffix[1:]} |", " | ".join(cells), "|")
