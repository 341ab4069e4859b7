import hashlib
from pathlib import Path

import numpy as np
import pytest
import yaml

from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.ops.pytorch import TorchOps
from support import SU3, histories, quick_config


@pytest.mark.parametrize(("settings", "repeats"), [([], False), (["streams=1"], True)])
def test_new_streams_do_not_repeat_and_old_ones_stay(make, settings, repeats):
    noise = make("seed=1", *settings)._simulation.noise.at("hmc")
    first, second = (noise.at(step).momenta(2) for step in (48_649, 74_074))
    assert first.equal(second) == repeats

    stages = "stages=[{name:a},{name:b}]"
    for seed in (1, 2):
        make(
            f"seed={seed}", "steps.nera=0", "samplers=[hmc]", stages, f"outdir={seed}", *settings
        ).run()
    assert histories("1/02-b")["hmc"].equals(histories("2/01-a")["hmc"]) == repeats


def test_the_whole_state_of_pytorchs_twister_is_set():
    words = np.frombuffer(hashlib.shake_128((7).to_bytes(8)).digest(4 * 624), "<u4")
    twister = np.random.MT19937()
    twister.state = {"bit_generator": "MT19937", "state": {"key": words, "pos": 624}}
    high, low = twister.random_raw(2000).reshape(-1, 2).T
    expected = ((high << np.uint64(32) | low) % 2**53) / 2**53
    np.testing.assert_array_equal(TorchOps().uniform(7, (1000,)), expected)


def test_su3_momenta_do_not_depend_on_the_vector_width(make, framework):
    ops = make(*SU3, f"framework={framework}")._simulation.lattice.ops
    lattices = [SU3Lattice(ops, (4, 2, 6, 4), "float64", most_lanes=n) for n in (1, 4, 16)]
    first, *others = (a.momenta_to_numpy(a.draw_momenta(1, 2, 3)) for a in lattices)
    assert all(np.array_equal(first, other) for other in others)
    assert len(np.unique(first)) == first.size


def test_portable_streams_are_the_same_in_both_versions(make):
    for version in (1, 2):
        make("rng=portable", f"streams={version}", f"outdir={version}").run()
    assert all(h.identical(histories("2")[name]) for name, h in histories("1").items())


def test_a_stored_run_with_stages_goes_on_with_its_streams(make):
    settings = ["steps.nera=0", "stages=[{name:a},{name:b}]", "outdir=run"]
    make(*settings, "streams=1").run()
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    del stored["streams"]
    Path("run/config.yaml").write_text(yaml.safe_dump(stored))
    experiment = make(*settings, "steps.test=9")
    assert experiment.config.streams == 1 and quick_config().streams is None
    assert experiment.run()["stages"]["02-b"]["samplers"]["hmc"]["draws"] == 9
