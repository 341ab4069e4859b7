"""The lump height, its gradient and the smeared charge, against plain NumPy."""

import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy.linalg import expm

from l2hmc.lattice.lumps import Lumps, Smearing, stout_steps
from l2hmc.lattice.topology import energy_and_charge
from support import dagger, lattice_for, su3_point, walk

SMEARING = Smearing((0.08, 0.2), 0.3)


def measuring(x, threads=1):
    lattice = lattice_for(x.shape[2:6], threads=threads)
    lumps = Lumps(lattice, SMEARING, len(x))
    lumps.links[...] = lattice.links_from_numpy(x)
    return lattice, lumps


def stout(x, step):
    smeared = np.empty_like(x)
    for mu in range(4):
        sides = [(nu, sign) for nu in range(4) if nu != mu for sign in (1, -1)]
        loops = sum(walk(x, [(nu, s), (mu, 1), (nu, -s), (mu, -1)]) for nu, s in sides)
        pull = (loops - dagger(loops)) / 2
        pull -= np.trace(pull, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) / 3
        smeared[:, mu] = expm(step * pull) @ x[:, mu]
    return smeared


def test_height_and_charge_are_those_of_stout_smeared_links():
    x = smeared = su3_point()[0]
    for step in SMEARING.steps:
        smeared = stout(smeared, step)
    leaves = [
        walk(smeared, [(mu, a), (nu, b), (mu, -a), (nu, -b)])
        for mu, nu in combinations(range(4), 2)
        for a in (1, -1)
        for b in (1, -1)
    ]
    action = (1 - np.trace(np.mean(leaves, 0), axis1=-2, axis2=-1).real / 3).reshape(len(x), -1)
    lattice, lumps = measuring(x)
    np.testing.assert_allclose(np.exp(lumps.levels()), np.linalg.norm(action - 0.3, 8, axis=1))
    np.testing.assert_allclose(lumps.mean_actions(), action.mean(1))
    charge = energy_and_charge(lattice, lattice.links_from_numpy(smeared))[1]
    np.testing.assert_allclose(lumps.charges(), charge)


def test_the_gradient_matches_finite_differences_on_every_call():
    x, v = su3_point()
    lattice, lumps = measuring(x)
    links, direction = lumps.links.copy(), lattice.momenta_from_numpy(v)

    def level(step):
        lumps.links[...] = lattice.drift(links, step * direction)
        return lumps.levels()

    for _ in range(2):
        slope, here = (level(1e-5) - level(-1e-5)) / 2e-5, level(0)
        levels, gradient = lumps.levels_and_gradient()
        np.testing.assert_allclose(levels, here)
        np.testing.assert_allclose(lattice.chain_sum(gradient * direction), slope, 1e-6)


def test_threads_change_no_bit_and_no_field_is_allocated():
    x = su3_point(1, (6, 6, 6, 6))[0]
    (_, alone), (_, shared) = measuring(x), measuring(x, threads=2)
    for ours, theirs in zip(alone.levels_and_gradient(), shared.levels_and_gradient(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    alone.levels(), alone.charges()
    tracemalloc.start()
    alone.levels(), alone.charges(), alone.levels_and_gradient()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < alone.links.nbytes / 8


@pytest.mark.parametrize("count", range(2, 13))
def test_the_stout_steps_amplify_no_mode_and_damp_the_rough_ones(count):
    momenta = np.linspace(0, 16, 161)
    factor = abs(np.prod([1 - step * momenta for step in stout_steps(count)], 0))
    assert factor.max() < 1 + 1e-12 and factor[25:135].max() < 2 * 0.41**count
