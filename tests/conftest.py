import atexit
import gc
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support import FRAMEWORKS, SMALL, quick_config, randomise, write_examples

# The test workers already fill the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Runs sign their code with a key, which must not be that of whoever runs the tests.
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="l2hmc-state-")
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)

# Waiting for the disk guards against a power cut, which no test makes.
os.fsync = lambda descriptor: None

# A shell starts its background jobs with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Each full collection walks the millions of objects of both frameworks.
gc.set_threshold(100_000, 50, 1000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every optional part, so a skip there would hide a hole."""
    report = yield
    if os.environ.get("CI") and report.skipped and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def plots_only_where_they_are_checked(request, monkeypatch):
    """Drawing them takes longer than most of these small runs."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr("l2hmc.report.figure_list.run_figures", lambda *_: {})


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture
def examples(request, monkeypatch):
    """The manual's examples, and the test module's own `EXTRA` code, in the launch folder."""
    write_examples(getattr(request.module, "EXTRA", ""))
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ("mine", "mine_keras"):
        monkeypatch.delitem(sys.modules, name, raising=False)


@pytest.fixture
def make():
    """Builds a small experiment; `spread` gives it random, non-zero weights."""
    from l2hmc.configs import get_experiment

    def build(*overrides, spread=0.0):
        experiment = get_experiment(quick_config(*overrides, file=SMALL))
        if spread:
            randomise(experiment, spread)
        return experiment

    return build


@pytest.fixture
def command(monkeypatch):
    """`l2hmc` with these arguments, in this process."""
    from l2hmc.cli import run

    monkeypatch.setattr(sys, "argv", ["l2hmc"])
    return lambda *arguments: run.main(list(map(str, arguments)))


@pytest.fixture
def warned(caplog):
    """The warnings that building an experiment gives, as one text."""
    from l2hmc.configs import get_experiment

    def build(*overrides, config=None):
        caplog.clear()
        get_experiment(config or quick_config(*overrides))
        return "\n".join(r.getMessage() for r in caplog.records if r.levelname == "WARNING")

    return build
