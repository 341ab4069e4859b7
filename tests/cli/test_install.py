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


@pytest.mark.slow
def test_an_extra_that_cannot_be_installed_spares_the_rest(script, capsys):
    script["main"]("all")
    left_out = [part for part in script["PARTS"] if not script["stamp"](part).exists()]
    assert (
        left_out == ["tensorflow-cuda", "cuda12", "aim"]
        and "here: aim\n" in capsys.readouterr().err
    )


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.slow
def test_the_cpu_build_is_taken_only_without_a_gpu(script, gpu):
    script.update(HAS_GPU=gpu, needs_cuda_12=lambda: False)
    with pytest.raises(SystemExit, match="False"):
        script["main"]("job")
    asked = " ".join(script["asked"])
    assert ("whl/cpu" in asked, "cuda-bindings" in asked) == (not gpu, gpu)
    assert "tensorflow" not in asked


@pytest.mark.parametrize(
    ("framework", "card", "built", "expected"),
    [
        ("torch", "590.44.01, 9.0", "13.0", ["cuda-bindings>=13"]),
        ("torch", "550.54.15, 8.0", "12.6", ["whl/cu126", "cuda-bindings>=12"]),
        ("torch", "590.44.01, 7.0", "12.6", ["whl/cu126", "cuda-bindings>=12"]),
        ("tensorflow", "590.44.01, 9.0", "", ["and-cuda", "cuda-bindings>=12"]),
    ],
)
def test_the_cuda_parts_match_the_framework_and_the_card(script, framework, card, built, expected):
    answers = {"-m": framework, "-c": built}
    script.update(HAS_GPU=True, output_of=lambda *command: answers.get(command[1], card))
    with pytest.raises(SystemExit, match="False"):
        script["main"]("job")
    marks = ["whl/cu126", "and-cuda", "cuda-bindings>=12", "cuda-bindings>=13"]
    assert [mark for mark in marks if mark in " ".join(script["asked"])] == expected
