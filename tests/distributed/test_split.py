"""Neither the threads nor the ranks that share a lattice change a bit."""

import os
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from in_threads import on_ranks
from l2hmc.cli import plan
from l2hmc.errors import ConfigError
from l2hmc.groups import GROUPS
from l2hmc.kernels.cpu import program
from l2hmc.kernels.cpu.sharing import shares, stages
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.lumps import Lumps, Smearing
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.partition import Partition
from l2hmc.lattice.static_loops import LoopSettings
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.observables.mesons import Mesons
from l2hmc.observables.standard import built_in
from l2hmc.ops.numpy import NumpyOps
from l2hmc.quarks.layout import Layout
from l2hmc.quarks.operator import Couplings
from l2hmc.quarks.terms import Sea
from l2hmc.samplers import State
from l2hmc.samplers.bias.moves import shuffled_sweeps
from l2hmc.samplers.heatbath.transitions import HeatBath
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics
from l2hmc.samplers.hmc.transition import HmcSettings, MolecularDynamics
from l2hmc.storage.checkpoint import read_checkpoint
from launching import BIN, assert_alike, finish, launcher, logged, started
from support import COMMAND, SU3, needs, wait_for

OBSERVABLES = ["wilson_loops", "improved_charge", "plaquette_energy", "slices", "glueballs"]


def pure_gauge(lattice, chains):
    noise, action = Noise(lattice, chains > 1, (1,)), plaquette_action(lattice, -0.2)
    state = State(noise.links("hot", 0.0, chains), {})
    state, _ = HeatBath(sweeps := Sweeps(action), 1, 2).step(state, 3.0, noise)
    hmc = MolecularDynamics(action, 0.0).hmc(HmcSettings("force_gradient", 0.05, 2))
    state, row = hmc.step(state, 3.0, noise)
    loops = LoopSettings(2, 2, "ape", 1, off_axis=True)
    row |= built_in(lattice, np.array([0, 0.1]), OBSERVABLES, loops, [1]).measure(state.x)
    if lattice.is_open:
        return state.x, row
    lumps = Lumps(lattice, Smearing((0.1,), 0.5), chains)
    lumps.put(state.x)
    row["level"] = lumps.levels(shuffled_sweeps(sweeps, lumps.links, 2, noise))
    row["levels"], gradient = lumps.hypercube_levels(), lumps.levels_and_gradient()[1]
    return lattice.drift(lumps.links, gradient), row


def with_quarks(lattice, chains):
    noise, couplings = Noise(lattice, False, (1,)), Couplings(0.1, 1.2)
    sea = Sea(Layout(lattice), couplings, 2)
    hmc = QuarkDynamics(plaquette_action(lattice), 0.0, sea, 200).hmc(HmcSettings("omf2", 0.02, 1))
    state, row = hmc.step(State(noise.links("hot", 0.0, chains), {}), 2.0, noise)
    return state.x, row | Mesons(lattice, [couplings], 3).measure(state.x, noise)


def outcome(work, shape, chains, **layout):
    lattice = Lattice(NumpyOps(), GROUPS["SU2"], shape, **layout)
    x, row = work(lattice, chains)
    return lattice.links_to_numpy(x), row


def assert_same(found, expected, links):
    assert np.array_equal(found[0], links) and found[1].keys() == expected[1].keys()
    for name, value in expected[1].items():
        assert np.isfinite(value).all() and np.array_equal(found[1][name], value), name


@pytest.mark.parametrize(
    ("work", "shape", "counts", "chains", "layout"),
    [
        (pure_gauge, (12, 8, 4, 4), (2, 1), 1, {}),
        (pure_gauge, (10, 12, 4, 3), (3, 2), 2, {}),
        (pure_gauge, (8, 8, 4, 4), (2, 2), 1, {"is_open": True}),
        (with_quarks, (12, 6, 4, 4), (2, 3), 1, {}),
        (with_quarks, (8, 4, 2, 4), (2, 1), 2, {"is_open": True}),
    ],
)
def test_ranks_that_share_a_lattice_change_no_bit(work, shape, counts, chains, layout):
    expected = outcome(work, shape, chains, **layout)
    partition = Partition(shape, (shape[0] // 2, shape[1] // 2), counts)

    def on_a_rank(messenger):
        own = partition._replace(messenger=messenger)
        return outcome(work, shape, chains, partition=own, **layout)

    for rank, found in enumerate(on_ranks(counts[0] * counts[1], on_a_rank)):
        assert_same(found, expected, expected[0][partition.selection(2, rank)])


@pytest.mark.parametrize("work", [pure_gauge, with_quarks])
def test_more_threads_than_slices_or_cores_change_no_bit(work, monkeypatch):
    expected = outcome(work, (4, 16, 4, 4), 1)
    for name in ("_WORK_WORTH_A_THREAD", "_WORK_WORTH_A_BARRIER"):
        monkeypatch.setattr(program, name, 1)
    assert_same(outcome(work, (4, 16, 4, 4), 1, threads=7), expected, expected[0])


def test_64_threads_all_have_work_on_32_to_the_4():
    lattice = Lattice(NumpyOps(), GROUPS["SU2"], (32, 32, 2, 2), most_lanes=16)
    for stage in stages(lattice.loops(lattice.plaquettes), 1, 64):
        assert all(shares(stage, 1, 64))


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("samplers=[tempering]", "the sampler tempering"),
        ("network=dense", "network=dense"),
        ("observables=[{_target_:mine.Any}]", "a class of your own in observables"),
        ("dynamics.group=U1 dynamics.latvolume=8x8", "dynamics.group=U1"),
        ("", "needs a multiple of 2 ranks"),
    ],
)
def test_what_cannot_be_split_is_refused_before_any_work(make, words, named):
    with pytest.raises(ConfigError, match=named):
        make(*SU3, "split=2", "outdir=run", *words.split())
    assert not Path("run").exists()


def test_the_cut_is_along_time_and_then_along_x():
    assert Partition.of((16,) * 4, False, 4).counts == (4, 1)
    assert Partition.of((64,) * 4, True, 256).counts == (16, 16)
    with pytest.raises(ConfigError, match="at most 8 ranks along time"):
        Partition.of((16,) * 4, True, 11)


def test_plan_proposes_a_split(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["l2hmc"])
    monkeypatch.setattr(plan, "samplers_alone", lambda config: config.dynamics.latvolume)
    monkeypatch.setattr(plan, "prediction_lines", lambda shape, *_: [f"{np.prod(shape)} sites"])
    plan.main(["experiment=ensemble", "dynamics.latvolume=64x64x64x64", "rank_gb=8"])
    *_, line, sites = capsys.readouterr().out.splitlines()
    split, memory = int(line[6:].partition(":")[0]), float(line.split("about ")[1].split()[0])
    assert 4 < memory <= 8 and sites == f"{64**4 // split} sites"


COMMON = ["experiment=ensemble", "dynamics.group=SU2", "beta=2.3", "dynamics.latvolume=8x4x4x4"]
COMMON += [
    "seed=1",
    "threads=1",
    "figures=false",
    "compile=false",
    "flow.time=0.2",
    "steps.therm=1",
]
COMMON += ["heatbath.thermalise=2", "heatbath.overrelax=1", "heatbath.updates=1", "steps.test=4"]
HMC = ["hmc.integrator=omf2", "hmc.nleapfrog=2", "dynamics.eps_hmc=0.1"]
LEARNED = ["steps.nera=1", "steps.nepoch=2", "dynamics.nleapfrog=1", "samplers=[eval]"]


def run(*words, ranks=1, backend="mpi"):
    start = (
        [BIN / "mpiexec", "-n", ranks, sys.executable] if backend == "mpi" else launcher(backend)
    )
    return finish([*(start if ranks > 1 else COMMAND[:1]), *COMMAND[1:], *words])


def assert_same_runs(first, second):
    assert_alike(first, second, 0)
    stored = [read_checkpoint(Path(own, "checkpoint.h5")).arrays for own in (first, second)]
    assert all(np.array_equal(a, stored[1][name]) for name, a in stored[0].items())
    files = [sorted(Path(own).glob("*/gauge/*")) for own in (first, second)]
    found, expected = ([re.sub(rb"RUN = \w+", b"", a.read_bytes()) for a in own] for own in files)
    assert found and found == expected


@pytest.mark.slow
@needs("mpi4py", "tensorflow")
@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ("DDP", [*LEARNED, *HMC, "samplers=[eval,hmc]", "precision=float32"]),
        ("mpi", [*LEARNED, "framework=tensorflow", "dynamics.boundary=open"]),
        ("mpi", [*LEARNED, "network=bias", "bias.move=local", "bias.local=3", "bias.proposals=2"]),
    ],
)
def test_a_split_run_is_the_unsplit_one(backend, words):
    words = [*COMMON, *words, *["bias.cycles=1"] * ("network=bias" in words)]
    run(*words, "outdir=whole")
    said = run(*words, "outdir=parts", "split=2", ranks=2, backend=backend)
    assert "2 share each lattice" in said
    assert_same_runs("whole", "parts")


@pytest.mark.slow
@needs("mpi4py")
def test_a_killed_rank_loses_nothing_and_the_run_goes_on_with_another_split():
    run(*COMMON, "dynamics.boundary=open", "steps.test=1", "outdir=first")
    words = [
        *COMMON,
        "dynamics.boundary=open",
        "start=first/heatbath/gauge/chain0000-00000000.nersc",
    ]
    words += ["nchains=2", "steps.test=60", "save_gauge.every=20", "steps.print=1"]
    run(*words, "outdir=whole")
    command = [BIN / "mpiexec", "-n", 4, *COMMAND, *words, "split=2", "checkpoint_seconds=0"]
    with started([*command, "outdir=parts"]) as job:
        wait_for(logged(job, "parts/run.log", "heatbath 3/"))
        ranks = [own for own in job.children(recursive=True) if "l2hmc" in own.cmdline()]
        os.kill(ranks[-1].pid, signal.SIGKILL)
        job.communicate(timeout=60)
    assert job.returncode
    assert "resuming at step" in run("outdir=parts", "split=3", ranks=3)
    assert_same_runs("whole", "parts")
