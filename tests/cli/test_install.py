import runpy
import sys
from pathlib import Path

import pytest

from l2hmc.cli.needs import needs


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "torch"),
        ("framework=tf use_tb=true", "tensorboard tensorflow"),
        ("--config job.yaml", "mpi tensorflow"),
        ("plan budget=5 init_aim=true", "aim torch"),
        ("-m launcher=slurm framework=pt,tf beta=3,4", "submitit tensorflow torch"),
        ("analyse files -o out", ""),
        ("--help", ""),
    ],
)
def test_a_job_names_what_it_needs(monkeypatch, arguments, expected):
    monkeypatch.setattr(sys, "argv", ["l2hmc"])
    Path("job.yaml").write_text("framework: tensorflow\nbackend: mpi")
    assert needs(arguments.split()) == set(expected.split())


@pytest.fixture
def script(monkeypatch):
    """The script's names, with a pip that has no aim and lists what it is asked for."""
    names = runpy.run_path(str(Path(__file__).parents[2] / "scripts/install.py"))[
        "main"
    ].__globals__
    monkeypatch.setattr(sys, "prefix", str(Path.cwd()))
    names["asked"] = []

    def pip(*arguments, quietly=False):
        names["asked"].append(" ".join(arguments))
        return "aim>" not in names["asked"][-1] and "+cpu" not in names["asked"][-1]

    names.update(pip=pip, HAS_GPU=False)
    return names


def test_an_extra_that_cannot_be_installed_spares_the_rest(script, capsys):
    script["main"]("all")
    left_out = [part for part in script["PARTS"] if not script["stamp"](part).exists()]
    assert left_out == ["tensorflow-cuda", "aim"] and "here: aim\n" in capsys.readouterr().err


@pytest.mark.parametrize("gpu", [False, True])
def test_the_cpu_build_is_taken_only_without_a_gpu(script, gpu):
    script["HAS_GPU"] = gpu
    with pytest.raises(SystemExit, match="False"):
        script["main"]("job")
    asked = " ".join(script["asked"])
    assert ("whl/cpu" in asked, "cuda-bindings" in asked) == (not gpu, gpu)
    assert "tensorflow" not in asked
