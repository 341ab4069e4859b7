"""A run folder may come from anyone, so it does not choose what is imported or contacted."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml

from l2hmc.configs import get_config
from l2hmc.errors import ConfigError
from support import contents, histories

BLOCK = "callbacks=[{_target_:theirs.Hook}]"


@pytest.fixture
def run_with_code(make, monkeypatch):
    code = "from l2hmc.callbacks import Callback\nclass Hook(Callback): pass\n"
    for name in ("theirs", "other"):
        Path(f"{name}.py").write_text(code)
    monkeypatch.syspath_prepend(Path.cwd())
    make("steps.nera=0", BLOCK, "outdir=run").run()
    del sys.modules["theirs"]
    yield
    sys.modules.pop("theirs", None)


@pytest.fixture
def as_another_user(monkeypatch):
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(Path("home").absolute()))


def test_the_user_who_began_a_run_goes_on_also_after_a_move(run_with_code, command):
    shutil.copytree("run", "copy")
    command("outdir=copy", "steps.test=9")
    assert histories("copy")["hmc"].sizes["draw"] == 9


@pytest.mark.parametrize("consent", ["trust=true", BLOCK])
def test_code_that_a_folder_from_elsewhere_names_is_not_imported(
    run_with_code, as_another_user, command, consent
):
    as_another_user()
    stored = Path("run/config.yaml")
    stored.write_text(stored.read_text().replace("trust: false", "trust: true"))
    before = contents("run")
    with pytest.raises(ConfigError, match=r"theirs\.Hook.*trust=true"):
        command("outdir=run", "steps.test=9")
    assert "theirs" not in sys.modules and contents("run") == before
    command("outdir=run", "steps.test=9", consent)
    assert "theirs" in sys.modules and histories("run")["hmc"].sizes["draw"] == 9


def test_a_block_that_was_changed_is_not_ones_own(run_with_code):
    stored = Path("run/config.yaml")
    stored.write_text(stored.read_text().replace("theirs.Hook", "other.Hook"))
    with pytest.raises(ConfigError, match=r"other\.Hook"):
        get_config(["outdir=run"])


def test_a_folder_from_elsewhere_turns_on_no_tracker(make, warned):
    make("steps.nera=0", "outdir=run").run()
    stored = Path("run/config.yaml")
    stored.write_text(yaml.safe_dump(yaml.safe_load(stored.read_text()) | {"use_wandb": True}))
    config = get_config(["outdir=run"])
    assert not config.use_wandb and "only with trust=true" in warned(config=config)
    assert get_config(["outdir=run", "trust=true"]).use_wandb
