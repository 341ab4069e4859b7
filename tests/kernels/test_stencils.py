"""What any stencil can do, on each engine. These stencils know nothing of groups."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from l2hmc.errors import ConfigError
from l2hmc.groups.sun import SUN
from l2hmc.kernels.recording import Routine, record
from l2hmc.kernels.schedule import schedule
from l2hmc.kernels.stencil import Operand, Stencil, strip_sums
from l2hmc.lattice import stencils
from l2hmc.lattice.geometry import Geometry, Place
from l2hmc.lattice.paths import SQUARE
from l2hmc.ops.pytorch import TorchOps
from support import each_group, lattice_for, shape_for

SHAPE = (4, 2, 6, 2)


def quotient_and_root(arithmetic, a, b):
    return [[arithmetic.divide(a[0], b[0])], [arithmetic.sqrt(b[0]), -a[0]]]


def every_operation(arithmetic, inputs, params):
    (a,), (b,), *others = inputs
    (ratio,), (root, minus) = arithmetic.call(quotient_and_root, [a], [b])
    chosen = arithmetic.if_less(a, b, arithmetic.log(b), arithmetic.atan2(minus, b - 1.5))
    waves = arithmetic.sin(5.0 * a) * arithmetic.cos(b) + arithmetic.floor(b) * params[0]
    return [[ratio, root], [chosen * sum(c for (c,) in others)], [waves]]


# It reads nine fields and writes three.
EVERY_OPERATION = Stencil(
    every_operation, (Operand(1),) * 9, (Operand(2), Operand(1), strip_sums(1))
)


def operations_and_gradients(engine, ops):
    lattice = lattice_for(SHAPE, engine=engine, ops=ops)
    values = np.random.default_rng(0).uniform(0.5, 2.5, (9, 2, 4, *SHAPE))
    inputs = [
        a.requires_grad_() for a in (*map(lattice.from_numpy, values), torch.ones(1).double())
    ]
    pattern = lattice.geometry.entrywise(4)
    pair, single, sums = lattice.engine.apply(EVERY_OPERATION, pattern, inputs[:9], inputs[9])
    *gradients, of_param = torch.autograd.grad(
        sum((a**2).sum() for a in (pair, single, lattice.by_slice(sums))), inputs
    )
    fields = [*map(lattice.to_numpy, [pair, single, *gradients])]
    return values, [*fields, ops.to_numpy(lattice.by_slice(sums)), ops.to_numpy(of_param)]


def test_every_operation_has_its_value_and_its_adjoint():
    (a, b, *others), found = operations_and_gradients("cpu", TorchOps())
    assert_allclose(found[0], np.stack([a / b, np.sqrt(b)], -1))
    assert_allclose(
        found[1][..., 0], np.where(a < b, np.log(b), np.arctan2(-a, b - 1.5)) * sum(others)
    )
    assert_allclose(found[-2][0], (np.sin(5 * a) * np.cos(b) + np.floor(b)).sum((1, 3, 4, 5)).T)
    for ours, pytorchs in zip(
        found, operations_and_gradients("portable", TorchOps())[1], strict=True
    ):
        assert_allclose(ours, pytorchs, rtol=1e-11, atol=1e-11)


def test_a_call_may_write_the_field_that_it_reads():
    lattice = lattice_for(SHAPE)
    x = lattice.from_numpy(np.random.default_rng(0).random((1, 4, *SHAPE, 2)))
    engine, field = lattice.compiled, lattice.compiled.working_copy(x)
    swap = Stencil(lambda _, a, __: [a[0][::-1]], (Operand(2),), (Operand(2),))
    engine.run([engine.call(swap, lattice.geometry.entrywise(4), [field], [field], stores=(0,))])
    assert_array_equal(field, x[:, :, ::-1])


def test_sums_are_in_float64_and_have_one_order_for_any_threads(monkeypatch):
    monkeypatch.setattr("l2hmc.kernels.cpu.program._WORK_WORTH_A_THREAD", 1)
    values = np.random.default_rng(0).random((1, 4, 14, 8, 8, 8)).astype("float32")
    lattices = [lattice_for((14, 8, 8, 8), "float32", threads=n) for n in (1, 2, 5)]
    (total,) = {a.chain_sum(a.from_numpy(values))[0] for a in lattices}
    assert total == pytest.approx(values.sum(dtype="float64"), rel=1e-14)


@settings(max_examples=12)
@given(st.tuples(*[st.sampled_from([2, 4, 6])] * 4), st.sampled_from(["cpu", "portable"]))
def test_a_field_may_lie_on_one_parity_for_any_even_extents(shape, engine):
    lattice = lattice_for(shape, engine=engine, by_parity=True)
    geometry, values = lattice.geometry, np.random.default_rng(0).random(shape)
    even, odd = (geometry.sites[geometry.blocks_of(parity)] for parity in (0, 1))
    assert (np.indices(shape).sum(0).ravel()[odd] % 2).all()
    steps = [(0,) * 4, *map(tuple, np.r_[np.eye(4, dtype=int), -np.eye(4, dtype=int)].tolist())]
    pattern = geometry.pattern([[Place(step, one_parity=True) for step in steps]], parity=1)
    hop = Stencil(
        lambda _, a, __: [[sum(b for (b,) in a)]], (stencils.columns(1, 8, 1),), (Operand(1),)
    )
    found = lattice.apply(hop, pattern, [values.ravel()[even][None, :, None]])
    expected = sum(np.roll(values, step, range(4)) for step in steps[1:])
    assert_allclose(found[0, :, 0], expected.ravel()[odd])


def test_the_code_of_a_kernel_grows_as_the_square_of_the_matrices():
    def size(colours):
        tape, _, writes, _, _ = record(Routine(stencils.force(SUN(colours), SQUARE), 1, "float64"))
        code = schedule(tape, {str(n): scalars for n, scalars in enumerate(writes.values())})
        return len(code.steps)

    assert size(8) < 5 * size(4) and size(8) < 5000


def test_a_table_that_would_overflow_is_refused_before_it_is_made():
    with pytest.raises(ConfigError, match=r"limit is 2\^27"):
        Geometry((99, 99, 99, 99))


@each_group
def test_momenta_are_normal_and_depend_on_the_key_and_the_chain_alone(group):
    shape, chains = shape_for(group), np.arange(400 if group.abelian else 6)
    layouts = [{"chains_in_lanes": False, "most_lanes": n} for n in (1, 16)]
    lattices = [lattice_for(shape, group=group, **layout) for layout in ({}, *layouts)]
    first, *others = (a.momenta_to_numpy(a.draw_momenta(1, chains)) for a in lattices)
    assert all(np.array_equal(first, other) for other in others)
    assert len(np.unique(first)) == first.size and stats.kstest(first.ravel(), "norm").pvalue > 0.01
    again, other = (
        lattices[0].momenta_to_numpy(lattices[0].draw_momenta(k, chains[4:])) for k in (1, 2)
    )
    assert_array_equal(again, first[4:])
    assert abs(np.mean(again * other)) < 4 / np.sqrt(other.size)
