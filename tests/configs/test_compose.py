import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from l2hmc.cli.settings import composed_config
from l2hmc.configs import dict_to_list_of_overrides, get_config, get_experiment
from l2hmc.configs.compose.words import clean_override, read_overrides
from l2hmc.configs.schema.defaults import defaults
from l2hmc.configs.schema.keys import flatten
from l2hmc.configs.schema.stages import stage_configs
from l2hmc.configs.schema.validate import flat_values, replace
from l2hmc.errors import ConfigError
from l2hmc.storage.folder import RunFolder
from support import SMALL, SU3, SWITCHES, quick_config


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("framework=PyTorch", "pytorch"),
        ("framework=t", "tensorflow"),
        ("framework = TF", "tensorflow"),
        ("dynamics.group=u1", "U1"),
        ("dynamics.group='U(1)'", "U1"),
        ("precision=64", "float64"),
        ("precision=Single", "float32"),
        ("annealing_schedule.beta_final=5", 5.0),
        ("learning_rate.lr_init=1e-3", 0.001),
        ("steps.test=1e4", 10000),
        ("seed=null", None),
        ("seed=None", None),
        ("compile=False", False),
        ("dynamics.latvolume=[8, 4]", [8, 4]),
        ("dynamics.latvolume=8x4", [8, 4]),
        ("dynamics.latvolume=(8,4)", [8, 4]),
        ("name=007", "007"),
        ("name=1e3", "1e3"),
        (r"name=\${x}", "${x}"),
        ("name=b${annealing_schedule.beta_final}", "b6.0"),
        ("seed=010", 10),
        ("steps.log=null", 15),
        ("annealing_schedule.beta_final=null", 4.0),
        ("wandb.setup.id=1234e567", "1234e567"),
        ("wandb.setup.tags=[007,1e3,é]", ["007", "1e3", "é"]),
        ("wandb.setup.tags=[ a b , 'c,d', true]", ["a b", "c,d", "true"]),
        ("wandb.setup.tags=1.10,x", ["1.10", "x"]),
        ("wandb.setup.settings={console:wrap}", {"console": "wrap"}),
        (
            "stages=[{name:6.10,beta:6.10},{start:1e3}]",
            [{"name": "6.10", "beta": 6.1}, {"start": "1e3"}],
        ),
        (
            "callbacks=[{_target_:a.B,start:10,name:1}]",
            [{"_target_": "a.B", "start": 10, "name": 1}],
        ),
        ("samplers=HMC", ["hmc"]),
        ("samplers=[ Eval, winding ]", ["eval", "winding"]),
        ("samplers=[{_target_:a.Mine}]", [{"_target_": "a.Mine", "name": "mine"}]),
        ("outdir=my runs/β=6 (new), it's", "my runs/β=6 (new), it's"),
    ],
)
def test_ordinary_spellings(typed, meant):
    assert flat_values(get_config([typed]))[typed.split("=")[0].strip()] == meant


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("dynamics.nleapfog=3", "did you mean dynamics.nleapfrog"),
        ("+nera=3", "did you mean steps.nera"),
        ("framework=jax", "framework=jax: use one of pytorch, tensorflow"),
        ("network=wide", "network=wide: use one of bias, dense, determinant, equivariant"),
        ("dynamics.latvolume=[4,4,4]", "needs 2 extents"),
        ("dynamics.latvolume=[4,1]", "at least 2"),
        ("dynamics.latvolume=[4,2.5]", "dynamics.latvolume=2.5"),
        ("dynamics.latvolume=[4,4", "cannot read"),
        ("annealing_schedule.beta_final=nan", "beta_final=NaN.*finite"),
        ("annealing_schedule.beta_init=inf", "beta_init=Infinity.*finite"),
        ("nchains=0", "nchains=0"),
        ("nchains=true", "use a number"),
        ("steps=3", "steps is a group"),
        ("steps.nera", "key=value"),
        ("conv={filters:[4],sizes:[2,2]}", "one entry each"),
        ("wandb.setup.settings.api_key=hunter2", "^wandb.setup.settings.api_key may hold a secret"),
        ("loss={charge_weight:0,plaq_weight:0}", "rewards no movement"),
        ("learning_rate.warmup=99999", "outlasts"),
        ("optimizer.groups=[{match:a,lr:1}]", "lr_scale"),
        ("callbacks=[{path:a}]", "needs a _target_"),
        ("name=${nothing}", "nothing"),
        ("beta=-1", "^beta=-1"),
        ("samplers=[]", "at least 1"),
        ("samplers=[hmc,HMC]", "two samplers are named hmc"),
        ("samplers=[{name:hmc}]", "needs a _target_"),
        ("samplers=[{name:'../up',_target_:a.B}]", "must be a letter"),
        ("samplers=[{name:Train,_target_:a.B}]", "used by the run itself"),
        ("samplers=[3]", "name of a sampler"),
        ("action_terms=[{path:x y -x -y}]", "needs a path and a coefficient"),
        ("action_terms=[{path:x y -x -y,coefficient:1}]", "needs dynamics.group=SU2 to SU8"),
    ],
)
def test_mistakes_are_named(typed, said):
    with pytest.raises(ConfigError, match=said) as caught:
        get_config([typed])
    assert len(str(caught.value).splitlines()) <= 5


@given(
    st.sampled_from(sorted(defaults())), st.text("0123456789.-e[]{}(),:'\"\\ $xnul*=", max_size=9)
)
@pytest.mark.slow
def test_any_value_is_taken_or_cleanly_refused(key, value):
    with suppress(ConfigError):
        assert key in [*flat_values(get_config([f"{key}={value}"])), "beta"]


@given(st.text(st.characters(codec="utf-8", exclude_characters="$\0"), min_size=1, max_size=20))
def test_names_survive_the_override_grammar(name):
    (word,) = dict_to_list_of_overrides({"name": name})
    assert quick_config(word).name == name


def test_the_quick_config_of_these_tests_is_the_real_one():
    for case in (SWITCHES["dense convolved"], [*SU3, "action=DBW2", "name=a, 'b'"], ["mode=debug"]):
        assert quick_config(*SMALL, *case) == get_config([*SMALL, *case])


def test_beta_is_one_key_for_the_measured_coupling():
    for words, ends in [
        (["beta=7"], (4, 7)),
        (["beta=3"], (3, 3)),
        (["experiment=ensemble", "beta=5.7"], (5.7, 5.7)),
        (["beta=5", "annealing_schedule.beta_init=2"], (2, 5)),
    ]:
        config = get_config(words)
        assert (config.annealing_schedule.beta_init, config.beta) == ends
        assert config.annealing_schedule.beta_final == config.beta
    for other in ("annealing_schedule.beta_final=6", "annealing_schedule.betas=[1,2]"):
        with pytest.raises(ConfigError, match="beta_final"):
            get_config(["beta=5", other])


def test_nested_dicts_become_overrides():
    nested = {
        "outdir": Path("a b"),
        "seed": None,
        "save": False,
        "dynamics": {"latvolume": (4, 8), "eps": np.float64(1e-5), "group": "U1"},
    }
    overrides = dict_to_list_of_overrides(nested)
    assert "dynamics.group=U1" in overrides
    config = get_config(overrides)
    assert (config.outdir, config.seed, config.save) == ("a b", None, False)
    assert (config.dynamics.latvolume, config.dynamics.eps) == ((4, 8), 1e-5)


@pytest.mark.parametrize(("sweep", "draws"), [("scaling", 1000), ("scaling_frozen", 2000)])
def test_the_scaling_study_trains_once_and_measures_three_volumes(sweep, draws):
    stages = stage_configs(get_config([f"sweep={sweep}"])).values()
    found = [(s.dynamics.latvolume[0], bool(s.steps.nera), s.steps.test) for s in stages]
    assert found == [(16, True, draws), (32, False, draws), (64, False, draws)]
    assert all(stage.steps.adaptive for stage in stages)


def test_a_missing_framework_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(ConfigError, match="tensorflow is not installed: pip install"):
        get_experiment(["framework=tf"])


@pytest.mark.parametrize("huge", ["dynamics.latvolume=[100000,100000]", "nchains=1000000000"])
def test_a_run_too_large_for_memory_is_refused(huge):
    with pytest.raises(ConfigError, match="GB of memory"):
        get_experiment([huge])


@pytest.mark.slow
def test_importing_has_no_side_effects(tmp_path):
    script = """
import logging, sys, warnings
filters = list(warnings.filters)
import l2hmc
assert warnings.filters == filters
import l2hmc.configs, l2hmc.lattice, l2hmc.observables, l2hmc.samplers
assert l2hmc.lattice.measure and l2hmc.__version__
l2hmc.configs.get_config([])
assert not {"torch", "tensorflow"} & set(sys.modules)
assert not logging.getLogger().handlers and not logging.getLogger("l2hmc").handlers
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    assert not list(tmp_path.iterdir())


CLEAN = "# réglages\nnetwork: dense\nlearning_rate:\n  lr_init: 0.001\nsteps: {nera: 2}\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.replace(": ", ":\N{NO-BREAK SPACE}").encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("0.001", "1e-3").replace("\n  ", "\n\t").encode(),
    ],
)
def test_yaml_as_people_save_it(saved):
    Path("mine.yaml").write_bytes(saved)
    expected = get_config(["network=dense", "learning_rate.lr_init=0.001", "steps.nera=2"])
    assert get_config(read_overrides(Path("mine.yaml"))) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "Müller’s 5€", "<meta charset=koi8-r> ß"])  # noqa: RUF001
def test_a_name_survives_each_encoding(encoding, name):
    Path("mine.yaml").write_bytes(f"name: {name}".encode(encoding))
    assert quick_config(*read_overrides(Path("mine.yaml"))).name == name


TYPED_YAML = {
    "name: 6.10": "6.10",
    "name: 007": "007",
    "name: no": "no",
    "name: True": "True",
    "name: 'null'": "null",
    "name: ~": None,
    "outdir: 2026_01_05": "2026_01_05",
    "outdir: 12:30": "12:30",
    "seed: 010": 10,
    "save: no": False,
    "steps.test: 0100": 100,
    "steps: {test: 1_000}": 1000,
    "dynamics: {latvolume: [08, 016]}": (8, 16),
    "wandb: {setup: {id: 1234e567}}": "1234e567",
    "wandb: {setup: {tags: [007, 1e3, on]}}": ("007", "1e3", "on"),
    "stages: [{name: 1.10, nchains: 010}]": ({"name": "1.10", "nchains": 10},),
}


@pytest.mark.parametrize("way", ["file", "preset"])
@pytest.mark.slow
def test_yaml_values_are_read_as_typed(way, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["l2hmc"])
    Path("own/experiment").mkdir(parents=True)
    arguments = {
        "file": ["--config", "own/experiment/mine.yaml"],
        "preset": ["--config-dir", "own", "experiment=mine"],
    }
    for line, meant in TYPED_YAML.items():
        if way == "file" or not line.startswith("steps."):  # Hydra has no dotted keys in files
            Path("own/experiment/mine.yaml").write_text(f"# mine\n# @package _global_\n{line}\n")
            key = ".".join(re.findall(r"(?:^|: \{)([\w.]+)(?=:)", line))
            assert composed_config(arguments[way])[key] == meant, line


TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=8)
TRICKY = st.lists(
    st.sampled_from([*"\\${}'\" \t\n\xa0:#,[e1.0é", "${x}", "no", "null"]), min_size=1
)


@settings(max_examples=30)
@given(TEXTS | TRICKY.map("".join))
@pytest.mark.slow
def test_the_config_of_a_run_reads_back_the_same(text):
    block = {"_target_": "a.B", "label": text}
    config = replace(
        quick_config(), {"name": text, "wandb.setup.tags": [text], "callbacks": [block]}
    )
    folder = RunFolder(Path("run"))
    folder.write_config(config.to_dict())
    assert folder.read_config() == config.to_dict()
    assert flat_values(config) == flatten(
        OmegaConf.to_container(OmegaConf.load(folder.config), resolve=True)
    )
    words = read_overrides(folder.config)
    assert (
        quick_config(*(w for w in words if re.match("name|wandb.setup.tags|callbacks", w)))
        == config
    )


def test_a_config_of_the_first_release_may_hold_an_unescaped_text():
    config = replace(quick_config(), {"name": "${x}"})
    Path("config.yaml").write_text(yaml.safe_dump(config.to_dict() | {"format": 1}))
    Path("progress.json").touch()
    assert get_config(read_overrides(Path("config.yaml"))) == config


@settings(max_examples=200)
@given(
    st.sampled_from(["name", "wandb.setup.tags", "stages", "wandb", "seed"]),
    st.text("a1,:[]{}'\"\\$ ()=", max_size=12),
    st.booleans(),
)
def test_quoting_only_adds_quotes(key, value, sweep):
    def content(text):
        return re.sub(r"[\s'\\,\[\]]", "", text)

    assert content(clean_override(f"{key}={value}", sweep)) == content(f"{key}={value}")


@given(st.text("ab:-[]{}&*!|>#'\n 1$", max_size=20))
def test_any_yaml_is_read_or_cleanly_refused(text):
    Path("mine.yaml").write_text(text)
    with suppress(ConfigError):
        assert all("=" in override for override in read_overrides(Path("mine.yaml")))


@pytest.mark.parametrize("later", ["network.custom.n=2", "network.custom={_target_:a.B,n:2}"])
def test_a_later_word_adds_an_argument_to_a_users_block(later):
    config = get_config(["network.custom={_target_:a.B}", later])
    assert config.network.custom == {"_target_": "a.B", "n": 2}
