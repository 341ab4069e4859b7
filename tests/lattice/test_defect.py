"""Actions with a weight on each link, and the block around a defect."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from l2hmc.lattice.block import DefectBlock
from l2hmc.lattice.defect import Defect
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.samplers.replicas import to_batch, to_fields
from support import lattice_for, random_point, walk


def theory(shape, c1=0.0, chains=6):
    lattice = lattice_for(shape)
    return lattice, plaquette_action(lattice, c1), random_point(lattice.group, chains, shape)[0]


def test_each_loop_counts_with_the_product_of_its_weights():
    shape, c1 = (3, 4, 3, 4), -0.3
    lattice, action, x = theory(shape, c1, 2)
    weights = np.random.default_rng(1).random((2, 4, *shape))
    expected = 0
    for mu, nu in np.argwhere(1 - np.eye(4)):
        a, b, back, down = (mu, 1), (nu, 1), (mu, -1), (nu, -1)
        for steps, c in (([a, b, back, down], 0.5 - 4 * c1), ([a, a, b, back, back, down], c1)):
            product = walk(weights[..., None, None] * np.eye(3), steps)[..., 0, 0]
            traces = np.trace(walk(x, steps), axis1=-2, axis2=-1).real / 3
            expected += c * (product * (1 - traces)).sum((1, 2, 3, 4))
    assert_allclose(action.weighted(weights).value(lattice.links_from_numpy(x)), expected)


def assert_block_fits(shape, c1, side):
    """Two chains of three replicas."""
    lattice, action, links = theory(shape, c1)
    defect, everyone = Defect(shape, side), np.ones((2, 3), bool)
    moving = defect.block(1.0)
    block = DefectBlock(Sweeps(action), defect, moving)
    fields = to_fields(lattice, lattice.links_from_numpy(links), 2).copy()
    factors = np.array([[1, 0.6, 0], [0.3, 1, 0.9]])
    block.read(fields, everyone)
    key = block.key_field(np.array([1, 2]))
    for _ in range(3):
        block.update(factors, 2.0, key)
    block.write(fields, everyone)

    x = to_batch(lattice, fields)
    moved = abs(lattice.links_to_numpy(x) - links).reshape(6, *moving.shape, -1).max(-1) > 1e-9
    assert_array_equal(moved.any(0), moving)
    through, open_ = (action.weighted(defect.weights(c.ravel())) for c in (factors, 0 * factors))
    found = np.polynomial.polynomial.polyval(factors, block.defect_action(), tensor=False)
    assert_allclose(found.ravel(), through.value(x) - open_.value(x), atol=1e-8)

    shift = np.arange(1, len(shape) + 1)
    shifted = to_batch(lattice, lattice.geometry.translated(fields[0, 0], shift)[None, None])
    expected = np.roll(lattice.links_to_numpy(x)[:1], shift, range(2, 2 + len(shape)))
    assert_allclose(lattice.links_to_numpy(shifted), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "c1", "side"), [((2, 3, 2, 4), 0, 2), ((6, 4, 4, 6), 0, 1), ((3, 4, 3, 4), -0.3, 2)]
)
def test_the_su3_block_moves_its_links_and_knows_the_action_of_a_swap(shape, c1, side):
    assert_block_fits(shape, c1, side)


def test_a_swap_that_leaves_out_the_rectangles_fails(monkeypatch):
    loops = DefectBlock._loops_through_defect
    monkeypatch.setattr(
        DefectBlock,
        "_loops_through_defect",
        lambda d, path: loops(d, path)[: None if len(path) == 4 else 0],
    )
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_block_fits((3, 4, 3, 4), -0.3, 2)


@settings(max_examples=25)
@given(st.integers(2, 9), st.integers(2, 9), st.integers(1, 9))
def test_the_u1_block_does_too(times, places, side):
    assert_block_fits((times, places), 0, min(side, places))
