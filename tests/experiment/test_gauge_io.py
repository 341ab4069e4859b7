from pathlib import Path

import numpy as np
import pytest

from l2hmc.errors import ConfigError, L2hmcError, StorageError
from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.runs import gauge_files
from support import SU3, histories, phase_point, su3_point


def saved(outdir):
    paths = Path(outdir).glob("*/gauge/*")
    return {str(path.relative_to(outdir)): read_gauge(path).links.tobytes() for path in paths}


@pytest.mark.parametrize("group", [[], [*SU3, "action=iwasaki", "save_gauge.format=ILDG"]])
@pytest.mark.slow
def test_saved_configurations_match_the_history_and_survive_a_crash(make, monkeypatch, group):
    settings = [*group, "save_gauge.every=3", "nchains=2", "checkpoint_seconds=1000"]
    make(*settings, "outdir=whole").run()
    assert len(saved("whole")) == 2 * 2 * 3
    stored = read_gauge(next(Path("whole/hmc/gauge").glob("chain0001-00000006.*")))
    assert stored.plaqs == pytest.approx(histories("whole")["hmc"]["plaqs"][1, 6].item())
    action = {"action": "iwasaki", "c1": -0.331} if group else {"action": "wilson", "c1": 0}
    row = histories("whole")["hmc"].isel(chain=1, draw=6)
    made = {"run": stored.metadata["run"], "sampler": "hmc", "chain": 1, "trajectory": 6}
    made |= {"acceptance": pytest.approx(row["acc"].item()), "charge": row["intQ"].item()}
    assert stored.metadata == action | made | {"beta": 2}

    def failing(path, *arguments, **options):
        if path.name.startswith("chain0001-00000003"):
            raise StorageError("full")
        write_gauge(path, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(gauge_files, "write_gauge", failing)
        make(*settings, "outdir=parts").run()
    make(*settings, "outdir=parts").run()
    assert saved("parts") == saved("whole")


def test_a_run_starts_from_a_file(make, framework):
    write_gauge("my start.nersc", su3_point(1)[0].astype(np.complex64))
    still = ["steps.therm=4", "dynamics.eps_hmc=1e-9", "start=my start.nersc"]
    experiment = make(*SU3, f"framework={framework}", *still)
    plaquettes = experiment.evaluate("hmc", eval_steps=1)["plaqs"]
    np.testing.assert_allclose(plaquettes, read_gauge("my start.nersc").plaqs, atol=1e-7)


def test_starts_and_formats_that_do_not_fit_are_refused_at_once(make):
    write_gauge("u1.h5", phase_point(1, (4, 4))[0])
    for overrides, said in [
        (["start=u1.h5"], r"holds a \[4, 4\] lattice"),
        ([*SU3, "start=u1.h5"], r"holds a \[4, 4\] lattice"),
        (["start=hott"], "start=hott: use exact, hot, cold or a gauge file"),
    ]:
        with pytest.raises(L2hmcError, match=said):
            make(*overrides)
    with pytest.raises(ConfigError, match="U1 is saved only as h5"):
        make("save_gauge.every=1", "save_gauge.format=nersc")
