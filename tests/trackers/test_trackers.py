"""The real clients, offline: what they stored is read back."""

import json
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from l2hmc.configs import get_config
from l2hmc.configs.schema.validate import flat_values
from l2hmc.errors import ConfigError
from l2hmc.trackers import callback as tracking
from l2hmc.trackers.link import Link
from support import histories, needs

NAME = "<b>a/b</b>"
SETUP = {"group": "g", "entity": "e", "project": "p", "mode": "offline", "resume": "never"}
ALL = ["use_wandb=true", "init_wandb=true", "init_aim=true", "use_tb=true", f"name={NAME}"]
ALL += [f"wandb.setup.{key}={value}" for key, value in SETUP.items()]
ALL += ["wandb.setup.tags=[x,y]", "wandb.setup.save_code=true", "wandb.setup.sync_tensorboard=true"]

READ_AIM = """
import aim, json, sys
(run,) = aim.Repo(sys.argv[1]).iter_runs()
def series(name, stage):
    return run.get_metric(name, aim.storage.context.Context({"stage": stage})).values.values_list()
images = run.get_image_sequence("charge_traces", aim.storage.context.Context({}))
found = [series("loss", "train"), series("plaqs", "hmc"), run["config"], run["summary"]]
print(json.dumps([*found, run.name, len(images.values.values_list())]))
"""


@pytest.fixture(autouse=True)
def private_home(monkeypatch, tmp_path):
    for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("API_TOKEN", "hunter2hunter2")


def wandb_records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, message = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 2**15) in range(1, 7):
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        message, at = message + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(message)
            message = b""


def items(updates):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in updates}


@needs("wandb", "aim", "tensorboard")
@pytest.mark.plots
@pytest.mark.slow
def test_all_three_get_everything_and_go_on_after_a_resume(make, capsys):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = [*ALL, "outdir=run", "aim_repo=all runs"]
    make(*settings, "steps.test=0").run()
    summary = make(*settings).run()
    assert "The run is not affected" not in capsys.readouterr().out
    stored = histories("run")
    losses = pytest.approx(stored["train"]["loss"].values.tolist())
    plaquettes = pytest.approx(stored["hmc"]["plaqs"].mean("chain").values.tolist())
    seconds = summary["samplers"]["hmc"]["seconds"]

    events = EventAccumulator("run/trackers/tensorboard").Reload()
    assert [event.value for event in events.Scalars("train/loss")] == losses
    assert [event.value for event in events.Scalars("hmc/plaqs")] == plaquettes
    assert events.Images("plots/charge_traces")[0].encoded_image_string.startswith(b"\x89PNG")
    config, final = (
        events.Tensors(t)[-1].tensor_proto.string_val[0] for t in ("config", "summary")
    )
    assert b"steps.nera: 2" in config and b"&lt;b&gt;a/b" in config and b"%r" % seconds in final

    files = sorted(Path("run/trackers/wandb").glob("wandb/offline-run-*/*.wandb"))
    records = [record for path in files for record in wandb_records(path)]
    first, second = (record.run for record in records if record.HasField("run"))
    assert first.run_id == second.run_id and first.display_name == NAME
    assert (first.run_group, first.entity, first.project, first.tags) == ("g", "e", "p", ["x", "y"])
    assert items(first.config.update)["dynamics.latvolume"] == [4, 6]
    rows = [items(record.history.item) for record in records]
    assert [row["train/loss"] for row in rows if "train/loss" in row] == losses
    assert [row["hmc/plaqs"] for row in rows if "hmc/plaqs" in row] == plaquettes
    assert any(items(r.summary.update).get("samplers.hmc.seconds") == seconds for r in records)
    assert any(record.artifact.name == "l2hmc-source" for record in records)
    saved = " ".join(file.path for record in records for file in record.files.files)
    assert "charge_traces" in saved and "tfevents" in saved

    aim = Path(sys.executable).with_name("aim")
    subprocess.run([aim, "storage", "--repo", "all runs", "reindex", "-y"], check=True, timeout=120)
    said = subprocess.check_output([sys.executable, "-c", READ_AIM, "all runs"], timeout=120)
    loss, plaqs, config, final, name, images = json.loads(said.splitlines()[-1])
    assert sorted(loss) == pytest.approx(sorted(losses.expected)) and len(plaqs) == 8
    assert (config["steps.nera"], final["samplers.hmc.seconds"]) == (2, seconds)
    assert (name, images) == (NAME, 1)
    assert not any(b"hunter2" in p.read_bytes() for p in Path().rglob("*") if p.is_file())


@needs("wandb")
def test_a_chosen_id_names_the_run(make):
    own = ["wandb.setup.id=1234e567", "wandb.setup.settings={start_method:thread,run_notes:noted}"]
    make("use_wandb=true", "wandb.setup.mode=offline", *own, "outdir=run").train()
    (path,) = Path("run/trackers/wandb").glob("wandb/offline-run-*/run-1234e567.wandb")
    assert any(record.run.notes == "noted" for record in wandb_records(path))


@needs("wandb")
def test_wandb_records_the_values_of_its_own_config(make):
    make(
        "use_wandb=true", "wandb.setup.mode=offline", "wandb.setup.config={a:7}", "outdir=r"
    ).train()
    (path,) = Path("r/trackers/wandb").glob("wandb/offline-run-*/run-*.wandb")
    recorded = [items(record.run.config.update) for record in wandb_records(path)]
    assert any(config.get("a") == 7 and "seed" in config for config in recorded)


@needs("wandb")
def test_resume_reaches_wandb(monkeypatch):
    """Offline, wandb ignores it, so this looks at the call."""
    import wandb

    from l2hmc.trackers.wandb import Client

    calls = []
    monkeypatch.setattr(wandb, "init", lambda **options: calls.append(options["resume"]))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for _ in range(2):
        Client(Path(), flat_values(get_config(["wandb.setup.resume=never"])))
    assert calls == ["never", "allow"], "a resumed run goes on with its own wandb run"


@needs("aim", "tensorboard")
@pytest.mark.slow
def test_trackers_that_fail_stall_or_are_missing_cost_a_warning(make, monkeypatch, capsys):
    started = []

    def start(module, *arguments):
        started.append(link := Link(module, *arguments))
        if "tensorboard" in module:
            link._process.send_signal(signal.SIGSTOP)
        else:
            link._process.wait(120)
        return link

    Path("a file").touch()
    monkeypatch.setattr(tracking, "Link", start)
    monkeypatch.setattr(tracking, "find_spec", lambda name: name != "wandb")
    summary = make(*ALL, "aim_repo=a file", "tracker_timeout=1", "steps.test=120").run()
    said = capsys.readouterr().out
    assert summary["samplers"]["hmc"]["draws"] == 120 and "wandb is not installed" in said
    assert "aim failed (FileExistsError" in said and "tensorboard did not finish" in said
    assert not any(psutil.pid_exists(link._process.pid) for link in started)


def test_a_hanging_tracker_does_not_outlive_a_killed_run():
    Path("hanging.py").write_text("import time\ndef Client(*_): time.sleep(600)")
    command = [sys.executable, "-m", "l2hmc.trackers.worker", "hanging", os.curdir, "0.1"]
    assert (
        subprocess.run(command, input=b"{}\n", start_new_session=True, timeout=60).returncode == -9
    )


def test_trackers_are_off_by_default_and_contradictions_are_refused(make):
    make("outdir=run").train()
    assert not Path("run/trackers").exists()
    for settings, said in [
        (["use_wandb=true", "init_wandb=false"], "set both alike"),
        (["wandb.setup.id=../up"], "wandb.setup.id"),
    ]:
        with pytest.raises(ConfigError, match=said):
            get_config(settings)
