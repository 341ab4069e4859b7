import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from l2hmc import quarks
from l2hmc.errors import ConfigError, SolverError
from l2hmc.gauge import read_gauge
from l2hmc.ops.pytorch import TorchOps
from l2hmc.quarks import solvers
from l2hmc.quarks.layout import EVEN, Layout
from l2hmc.quarks.mesons import point_correlator, stochastic_correlators
from l2hmc.quarks.operator import Couplings, Dirac, Preconditioned
from l2hmc.quarks.solvers import SOLVERS, BiCGStab, ConjugateGradient
from quark_reference import dense, gammas, random_fields, reference
from support import GAUGE_FILES, SU3_GROUP, U1_GROUP, each_group, lattice_for, needs_gauge_files

SHAPE = (4, 2, 6, 4)
each_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)


def operator_of(x, group, couplings, **layout):
    lattice = lattice_for(x.shape[2:][: group.dimensions], group=group, **layout)
    return Dirac(Layout(lattice), lattice.links_from_numpy(x), couplings)


def solved(dirac, solver, psi):
    layout = dirac.layout
    return layout.to_numpy(solver.propagate(dirac, layout.from_numpy(psi[:, None])))[:, 0]


@pytest.mark.parametrize("dimensions", [2, 4])
def test_the_gammas_are_hermitian_and_anticommute(dimensions):
    g = np.array(gammas(dimensions))
    assert_array_equal(g, g.conj().mT)
    products = g[:, None] @ g + g @ g[:, None]
    assert_array_equal(products, 2 * np.multiply.outer(np.eye(dimensions), np.eye(len(g[0]))))
    assert_array_equal(gammas(2), [[[0, 1], [1, 0]], [[0, -1j], [1j, 0]]])


@each_group
@pytest.mark.parametrize(("csw", "boundary"), [(0, "antiperiodic"), (1.3, "periodic")])
def test_the_operator_is_its_formula_and_the_solver_its_inverse(group, csw, boundary):
    x, psi = random_fields(group, SHAPE[: group.dimensions])
    found = quarks.dirac(x, psi, 0.12, csw, boundary=boundary)
    sign = 1 if boundary == "periodic" else -1
    assert_allclose(found[1], reference(group, x[1], psi[1], 0.12, csw, sign), atol=1e-13)
    assert_allclose(quarks.solve(x, found, 0.12, csw, boundary=boundary), psi, atol=1e-10)


@settings(max_examples=12)
@given(st.lists(st.sampled_from([2, 4, 6]), min_size=4, max_size=4), st.booleans())
def test_any_even_extents_serve(extents, in_2d):
    group = U1_GROUP if in_2d else SU3_GROUP
    x, psi = random_fields(group, shape := tuple(extents[: group.dimensions]), 1)
    dirac = operator_of(x, group, Couplings(0.1), chains_in_lanes=False, engine="cpu")
    found = dirac.layout.to_numpy(dirac(dirac.layout.from_numpy(psi[:, None])))[0, 0]
    assert_allclose(found, reference(group, x[0], psi[0], 0.1), atol=1e-13, err_msg=str(shape))


@needs_gauge_files
@pytest.mark.parametrize(
    ("csw", "boundary", "known"),
    [
        (0, "antiperiodic", [14.551265, 0.768580, 0.187714, 0.708238]),
        (1.5, "antiperiodic", [16.173508, 1.057322, 0.340316, 0.981977]),
        (1.5, "periodic", [17.383211, 1.281957, 0.440989, 1.159415]),
    ],
)
def test_the_correlators_of_a_milc_field(csw, boundary, known):
    x = read_gauge(GAUGE_FILES / "milc-l4444.milc").links[None]
    assert_allclose(quarks.pion(x, 0.12, csw, boundary=boundary)[0], known, atol=1e-6, rtol=2e-7)


@pytest.mark.parametrize("group", [U1_GROUP, SU3_GROUP], ids=lambda group: group.name)
def test_the_free_propagator(group):
    shape, kappa = (6, 4, 4, 2)[: group.dimensions], 0.11
    x = lattice_for(shape, group=group).starts["cold"](None, 0)[None]
    g, psi = np.array(gammas(len(shape))), 0 * random_fields(group, shape, 1)[1]
    psi[(0,) * psi.ndim] = 1
    p = 2 * np.pi * np.moveaxis(np.indices(shape), 0, -1) / shape
    p[..., 0] += np.pi / shape[0]
    scalar = (1 - 2 * kappa * np.cos(p).sum(-1))[..., None, None] * np.eye(len(g[0]))
    inverse = np.linalg.inv(scalar + 2j * kappa * np.tensordot(np.sin(p), g, 1))[..., 0]
    twist = np.exp(1j * np.pi * np.indices(shape)[0] / shape[0])[..., None]
    known = twist * np.fft.ifftn(inverse, axes=range(len(shape)))
    assert_allclose(quarks.solve(x, psi, kappa, 1.0)[0, ..., 0], known, atol=1e-12)


@each_solver
@pytest.mark.parametrize("group", [U1_GROUP, SU3_GROUP], ids=lambda group: group.name)
def test_the_portable_engine_agrees(solver, group):
    x, psi = random_fields(group, (2, 4, 2, 2)[: group.dimensions])
    portable = operator_of(x, group, Couplings(0.03, 1.2), engine="portable", ops=TorchOps())
    found = solved(portable, solver(1e-5), psi)
    assert_allclose(found, quarks.solve(x, psi, 0.03, 1.2), atol=1e-4)


@each_solver
@pytest.mark.parametrize("tolerance", [1e-4, 1e-8, 1e-13])
def test_the_true_residue_meets_the_tolerance(solver, tolerance):
    x, psi = random_fields(SU3_GROUP, SHAPE)
    dirac = operator_of(x, SU3_GROUP, Couplings(0.2))
    layout, matrix = dirac.layout, Preconditioned(dirac, 0.01, 0.02)
    b = layout.half(layout.from_numpy(psi[:, None]), EVEN)
    y, z = solver(tolerance).solve_both(matrix, b)
    for miss, source in ((matrix.adjoint(y) - b, b), (matrix(z) - y, y)):
        assert (layout.squared_norms(miss) <= tolerance**2 * layout.squared_norms(source)).all()
    assert (
        layout.squared_norms(matrix.adjoint(y) - b) > 1e-4 * tolerance**2 * layout.squared_norms(b)
    ).all()


@each_solver
@pytest.mark.parametrize(("group", "shape"), [(U1_GROUP, (16, 16)), (SU3_GROUP, (8, 4, 4, 4))])
@pytest.mark.slow
def test_no_bit_depends_on_threads_other_chains_or_the_looks_at_the_residue(
    monkeypatch, solver, group, shape
):
    (x, psi), couplings = random_fields(group, shape, 3), Couplings(0.2)
    x[1] = x[0]
    psi[1, 1:] = 0
    expected = solved(operator_of(x, group, couplings), solver(), psi)
    for name in ("_WORK_WORTH_A_THREAD", "_WORK_WORTH_A_BARRIER", "_FEWEST_SLICES_A_THREAD"):
        monkeypatch.setattr(f"l2hmc.kernels.cpu.program.{name}", 1)
    monkeypatch.setattr(solvers, "_LONGEST_RUN", 3)
    for threads in (2, 4):
        found = solved(operator_of(x, group, couplings, threads=threads), solver(), psi)
        assert_array_equal(found, expected)
    alone = solved(operator_of(x[1:], group, couplings), solver(), psi[1:])
    assert_allclose(alone, expected[1:], atol=1e-9 * group.abelian)  # those have other vectors


def test_the_twist_adds_its_square():
    x, psi = random_fields(SU3_GROUP, SHAPE)
    dirac = operator_of(x, SU3_GROUP, Couplings(0.15, 1.0))
    b = dirac.layout.half(dirac.layout.from_numpy(psi[:, None]), EVEN)
    plain, twisted = (
        m.adjoint(m(b)) for m in (Preconditioned(dirac, 0.1, twist) for twist in (0, 0.3))
    )
    assert_allclose(twisted - plain, 0.09 * b, atol=1e-12)


@pytest.mark.parametrize("scale", [0, 1e-300, 1e-30, 1e250])
def test_a_zero_tiny_or_huge_source(scale):
    x, psi = random_fields(U1_GROUP, (4, 4))
    factors = np.array([scale, 1])[:, None, None, None, None]
    expected = factors * quarks.solve(x, psi, 0.2)
    assert_allclose(quarks.solve(x, factors * psi, 0.2), expected, rtol=1e-9)
    assert_allclose(quarks.solve(x, psi, 0.0), psi, rtol=1e-11)


def test_cg_takes_over_where_bicgstab_stagnates(monkeypatch):
    (x, psi), calls, rescue = random_fields(U1_GROUP, (12, 12)), [], ConjugateGradient._solution
    monkeypatch.setattr(ConjugateGradient, "_solution", lambda *a: calls.append(1) or rescue(*a))
    assert_allclose(quarks.dirac(x, quarks.solve(x, psi, 0.9), 0.9), psi, atol=1e-9)
    assert calls


@each_solver
def test_a_failed_solve_is_counted_and_spoils_only_its_own_chain(solver):
    x, psi = random_fields(U1_GROUP, (4, 4))
    x[0] = 0  # periodic free quarks at this kappa have a zero mode
    own = solver(1e-10, 500)
    found = solved(operator_of(x, U1_GROUP, Couplings(0.25, 0, "periodic")), own, psi)
    assert np.isnan(found[0]).all() and own.tally.failures.tolist() == [1, 0]
    assert_allclose(reference(U1_GROUP, x[1], found[1], 0.25, sign=1), psi[1], atol=1e-8)
    with pytest.raises(SolverError, match="critical"):
        quarks.solve(x, psi, 0.25, boundary="periodic", max_iterations=500)


def test_a_singular_clover_block_is_a_failure_and_no_wrong_result():
    x, psi = random_fields(U1_GROUP, (4, 4), 1)
    term = np.diag(dense(U1_GROUP, x[0], 0.1, 1.0)).real.reshape(4, 4, 2)[0, 1, 0] - 1
    with pytest.raises(SolverError, match="singular"):
        quarks.solve(x, psi, 0.1, -1 / term)


@pytest.mark.parametrize(("group", "shape"), [(U1_GROUP, (6, 4)), (SU3_GROUP, (4, 2, 2, 2))])
def test_stochastic_sources_have_the_mean_of_point_sources_at_every_site(group, shape):
    (x, _), extent, count = random_fields(group, shape, 1), shape[0], 96
    inverse = np.linalg.inv(dense(group, x[0], 0.18, 0.5))
    blocks = inverse.reshape(extent, -1, len(gammas(len(shape))[0]), group.colours, len(inverse))
    turned = np.einsum("ab,txbcs->txacs", gammas(len(shape))[0], blocks)

    def correlator(other):
        pairs = (blocks.conj() * other).real.sum((1, 2, 3)).reshape(extent, extent, -1).sum(2)
        return sum(np.roll(pairs[:, t], -t) for t in range(extent)) / np.prod(shape)

    known = correlator(blocks), correlator(turned), np.trace(inverse).real / np.prod(shape)
    dirac = operator_of(x.repeat(count, 0), group, Couplings(0.18, 0.5))
    generators = np.random.default_rng(0).spawn(count)
    found = stochastic_correlators(dirac, BiCGStab(1e-7), generators, 6 * extent + 1)
    for values, exact in zip(found, known, strict=True):
        by_chain = values.mean(0)
        error = by_chain.std(-1, ddof=1) / count**0.5
        assert (abs(by_chain.mean(-1) - exact) < 5 * error).all()
        assert error.max() < 0.01 * known[0][0]
    origin = (abs(blocks[..., : blocks[0, 0, ..., 0].size]) ** 2).sum((1, 2, 3, 4))
    assert_allclose(point_correlator(dirac, BiCGStab())[:, 0], origin, rtol=1e-9)


def test_bad_arguments_are_named():
    x, psi = random_fields(U1_GROUP, (4, 4))
    for message, arguments in {
        "even extents": (x[..., :3], psi[:, :, :3], 0.1),
        r"\[2, 4, 4, 2, 1\]": (x, psi[..., 0], 0.1),
        "psi is not finite": (x, psi * np.nan, 0.1),
        "links are not": (x * np.nan, psi, 0.1),
        "negative kappa": (x, psi, -0.1),
        "finite numbers": (x, psi, 0.1, np.inf),
    }.items():
        for function in (quarks.dirac, quarks.solve):
            with pytest.raises(ConfigError, match=message):
                function(*arguments)
    with pytest.raises(ConfigError, match="antiperiodic or periodic"):
        quarks.dirac(x, psi, 0.1, boundary="open")
