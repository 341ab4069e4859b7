import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from l2hmc import lattice
from l2hmc.ensemble.measuring import Measured
from l2hmc.errors import ConfigError, StorageError
from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.observables.flow_scales import common_flow_time
from l2hmc.report import read_run
from support import FIXTURES, SU3, after_calls, histories, run_command, su3_point

FIELDS = su3_point(8)[0]


def write(name, number, **metadata):
    write_gauge("made.nersc", FIELDS[number], **{"beta": 6.0} | metadata)
    Path(name).parent.mkdir(exist_ok=True)
    Path("made.nersc").rename(name)


def order_of(history):
    plaquettes = lattice.measure(FIELDS, 0).plaqs
    return abs(history["plaqs"].values[..., None] - plaquettes).argmin(-1).tolist()


@pytest.mark.parametrize("group", ["U1", "SU3"])
def test_the_files_of_a_run_give_its_own_numbers(make, analyse, group):
    settings = ["samplers=[heatbath]", "heatbath.overrelax=0", "heatbath.updates=1", "nchains=2"]
    settings += ["steps.test=11", "save_gauge.every=1", "observables=[wilson_loops]", "outdir=run"]
    summary = make(*settings, *SU3 * (group == "SU3")).run()
    flags = ["--observables", "Wilson_Loops"] + ["--flow-time", "0.1"] * (group == "SU3")
    status, said, history = analyse("run", *flags)
    own = histories("run")["heatbath"]
    for name in set(own) - {"dQint", "dQsin"}:
        np.testing.assert_allclose(history[name], own[name], atol=1e-10, err_msg=name)
    assert status == 0 and history["trajectory"].values.tolist() == [list(range(11))] * 2
    found = read_run("out").summary
    assert found["exact"] == summary["exact"] and "per second" not in said and "steps." not in said
    assert found["samplers"]["files"]["plaqs"] == pytest.approx(
        summary["samplers"]["heatbath"]["plaqs"]
    )


def test_chains_and_trajectories_are_sorted_as_numbers(analyse):
    for number, name in enumerate(f"in/s{s}.b6.0.n{n}" for s in (2, 10) for n in (5, 10, 15, 100)):
        write(name, number)
    status, said, history = analyse("in", "--flow-time", 0)
    assert status == 0 and order_of(history) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert "gaps" in said and "between 15 and 100" in said
    for number, name in enumerate("cab"):
        write(f"named/{name}", number, trajectory=number)
    assert order_of(analyse("named", "--flow-time", 0, output="other")[2]) == [[0, 1, 2]]


def test_what_is_damaged_or_does_not_belong_is_named(analyse):
    for number in range(5):
        write(f"in/cfg.{number}", min(number, 3))
    shutil.copy("in/cfg.1", "in/a copy")
    Path("in/job.log").write_text("fine")
    status, said, history = analyse("in", "--flow-time", 0)
    assert status == 0 and order_of(history) == [[0, 1, 2, 3, 3]]
    assert "in/a copy is in/cfg.1 again" in said and "each of in/cfg.4 repeats" in said
    assert "passed over: in/job.log" in said

    write("in/cfg.5", 5, beta=5.7)
    write_gauge("in/cfg.6.ildg", su3_point(1, (2, 2, 2, 2))[0])
    Path("in/cfg.2").write_bytes(Path("in/cfg.2").read_bytes()[:-9])
    Path("in/cfg.7").touch()
    status, said, history = analyse("in")
    assert status == 1 and order_of(history) == [[0, 1, 3, 3]]
    for text in (
        "in/cfg.2: it is truncated",
        "in/cfg.7: its 0 bytes",
        "mixed betas: in/cfg.5 with 5.7",
    ):
        assert text in said and any(text in line for line in read_run("out").summary["warnings"])
    assert "mixed volumes: in/cfg.6.ildg with 2x2x2x2" in said


def test_chains_of_different_lengths_lose_no_file(analyse):
    for number, name in enumerate(["a/c.1", "a/c.2", "a/c.3", "b/c.1", "b/c.2"]):
        write(name, number)
    _, said, history = analyse("a", "b", "a/c.1", "--flow-time", 0)
    assert order_of(history) == [[0, 1, 2], [3, 4, 0]] and "2 x (2 to 3)" in said
    assert history["chain_of_file"].values.tolist() == [[0, 0, 0], [1, 1, -1]]
    assert np.isnan(history["plaqs"][1, 2])


def test_only_new_files_are_measured_also_after_a_kill(analyse, monkeypatch):
    for number in range(6):
        write(f"in/c.{number}", number)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        after_calls(patch, Measured, "add", 4, lambda: os.kill(os.getpid(), signal.SIGINT))
        analyse("in", "--flow-time", 0.1, "--workers", 1, "--smearing", "stout")
    cache = Path("out/files/measured.jsonl")
    cache.write_bytes(cache.read_bytes()[:-20])
    _, said, history = analyse("in")
    assert " 0 measured before" not in said.splitlines()[-1] and history["flow_time"][-1] == 0.1
    np.testing.assert_allclose(
        history["wilson_loops"][0], lattice.wilson_loops(FIELDS[:6], smearing="stout")
    )
    write("in/c.6", 6)
    write("in/c.0", 7)
    _, said, history = analyse("in", "--workers", 2)
    assert "2 files to measure, 5 measured before" in said
    assert order_of(history) == [[7, 1, 2, 3, 4, 5, 6]]
    assert "7 files to measure" in analyse("in", "--flow-time", 0.2)[1]


@pytest.mark.slow
def test_the_flow_stops_beyond_the_scales(make, analyse):
    assert common_flow_time([2.0] * 6, [16] * 4, 0.1) == 2.2
    assert common_flow_time([1.0, 3.0], [16] * 4, 0.1) == 4.4
    assert common_flow_time([9.0], [8] * 4, 0.1) == 2
    settings = ["samplers=[heatbath]", "heatbath.overrelax=1", "heatbath.updates=1", "nchains=1"]
    settings += [
        "dynamics.group=SU3",
        "dynamics.latvolume=[6,6,6,6]",
        "beta=5.5",
        "flow.time=scales",
    ]
    settings += ["heatbath.thermalise=30", "steps.test=12", "save_gauge.every=1", "outdir=run"]
    own = make(*settings).run()["samplers"]["heatbath"]
    assert make(*settings).config.flow.time == own["flow_time"]
    analyse("run/heatbath")
    found = read_run("out").summary["samplers"]["files"]
    for figures in (own, found):
        assert max(figures["t0"]["mean"], figures["w0"]["mean"] ** 2) < figures["flow_time"] < 1.1
    assert found["t0"]["mean"] == pytest.approx(own["t0"]["mean"], rel=1e-2)
    write_gauge(
        "run/heatbath/gauge/chain0000-00000012.nersc",
        lattice.flow(read_gauge("run/heatbath/gauge/chain0000-00000000.nersc").links[None], 0.1),
    )
    assert "1 files to measure" in analyse("run/heatbath", "--flow-time", "scales")[1]


def test_mistakes_are_refused_before_any_work(make, analyse):
    write("in/c.1", 1)
    make("outdir=run", "steps.nera=0").run()
    for arguments, output, error, said in [
        (["nowhere"], "out", StorageError, "cannot read nowhere"),
        (["run"], "out", StorageError, "no gauge file"),
        (["in"], "run", StorageError, "belongs to no analysis"),
        (["in", "--observables", "baryons"], "out", ConfigError, "use one of wilson_loops"),
        (["in", "--flow-time", "-1"], "out", ConfigError, "a number from 0 to 1000"),
    ]:
        with pytest.raises(error, match=said):
            analyse(*arguments, output=output)
    assert not Path("out").exists()


@pytest.mark.slow
def test_the_command_needs_no_framework_and_has_both_spellings():
    folder = FIXTURES / "format-1/su3/hmc"
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = run_command("analyze", folder, "-o", "out", "--name", "old", env=environment)
    assert done.returncode == 0 and "old: SU3" in done.stdout and " torch" not in done.stderr
    assert Path("out/plots/charge_history.pdf").exists()
