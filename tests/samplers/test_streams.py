import hashlib

import numpy as np

from l2hmc.lattice.fields import SU3Lattice
from l2hmc.ops.pytorch import TorchOps
from support import SU3, histories


def test_no_two_steps_or_stages_share_their_numbers(make):
    noise = make("seed=1")._simulation.noise.at("hmc")
    assert len({noise.at(step).momenta(1).numpy().tobytes() for step in range(2000)}) == 2000

    stages = "stages=[{name:a},{name:b}]"
    for seed in (1, 2):
        make(f"seed={seed}", "steps.nera=0", "samplers=[hmc]", stages, f"outdir={seed}").run()
    assert not histories("1/02-b")["hmc"].equals(histories("2/01-a")["hmc"])


def test_one_seed_gives_independent_ensembles_at_two_couplings(make):
    settings = [*SU3, "samplers=[heatbath]", "heatbath.overrelax=0", "heatbath.updates=1"]
    settings += ["flow.time=0", "nchains=1", "steps.therm=20", "seed=1"]
    first, second = (
        make(*settings, f"beta={beta}").evaluate("heatbath", eval_steps=1500)["plaqs"].values[0]
        for beta in (5.9, 5.91)
    )
    assert abs(np.corrcoef(np.diff(first), np.diff(second))[0, 1]) < 0.1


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
