"""The same tests of each kind of term, alone and on nested levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from l2hmc.groups import GROUPS
from l2hmc.lattice import exact
from l2hmc.lattice.actions import ActionSum
from l2hmc.lattice.loop_action import path_action, plaquette_action
from l2hmc.lattice.lumps import Lumps, Smearing
from l2hmc.lattice.paths import orientations, parse_path
from l2hmc.lattice.terms import GaugeTerm, Term
from l2hmc.quarks.layout import Layout
from l2hmc.quarks.operator import Couplings
from l2hmc.quarks.solvers import BiCGStab, ConjugateGradient
from l2hmc.quarks.terms import CloverDeterminant, Pseudofermion, Sea
from l2hmc.samplers import Noise, State
from l2hmc.samplers.bias.moves import BiasTerm
from l2hmc.samplers.bias.potential import LEVELS, Potential
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.levels import Level
from l2hmc.samplers.hmc.transition import Hmc
from support import SU3_GROUP, U1_GROUP, fields_of, lattice_for, pull


class Auxiliary(Term):
    """(phi - S)^2 / 2 for a normal number phi - S. It leaves the links' distribution as it is."""

    def __init__(self, lattice, phi=None):
        self.lattice, self.action, self.phi = lattice, plaquette_action(lattice), phi

    def refresh(self, x, noise):
        drawn = noise.for_batch("phi").normal(size=self.lattice.nchains(x))
        return type(self)(self.lattice, self.action.value(x) + drawn)

    def value(self, x):
        return (self.phi - self.action.value(x)) ** 2 / 2

    def force(self, x):
        return self.lattice.per_chain(self.action.value(x) - self.phi) * self.action.force(x)

    def work(self):
        return self.action.work()


def loops(lattice, path):
    return path_action(lattice, orientations(parse_path(path), len(lattice.shape)), 0.2)


def weighted(lattice):
    weights = np.random.default_rng(1).random((2, len(lattice.shape), *lattice.shape))
    return ActionSum(plaquette_action(lattice, -0.3), plaquette_action(lattice)).weighted(weights)


def sea(lattice, csw=0.0):
    return Sea(Layout(lattice), Couplings(0.4 / len(lattice.shape), csw), 2)


TERMS = {
    "Wilson": lambda a: GaugeTerm(plaquette_action(a), 2.0),
    "rectangles": lambda a: GaugeTerm(plaquette_action(a, -1.4088), 0.3),
    "path": lambda a: GaugeTerm(loops(a, "t x y -t -x -y"), 2.0),
    "weighted sum": lambda a: GaugeTerm(weighted(a), 2.0),
    "bias": lambda a: BiasTerm(a, Lumps(a, Smearing((0.1,), 0.3), 2), Potential(9 * LEVELS)),
    "auxiliary": Auxiliary,
    "pseudofermion": lambda a: Pseudofermion(sea(a), 0.1, None, *[ConjugateGradient(1e-14)] * 2),
    "ratio": lambda a: Pseudofermion(sea(a, 1.5), 0.0, 0.4, *[BiCGStab(1e-14)] * 2),
    "clover determinant": lambda a: CloverDeterminant(sea(a, 1.5)),
}
QUARKS = list(TERMS)[-3:]
CASES = [(SU3_GROUP, name) for name in TERMS] + [
    (GROUPS["SU4"], "Wilson"),
    (GROUPS["SU2"], "rectangles"),
]
CASES += [
    (U1_GROUP, name) for name in ("Wilson", "rectangles", "weighted sum", "auxiliary", *QUARKS)
]
CASES += [(GROUPS["SU2"], "clover determinant"), (GROUPS["SU4"], "ratio")]


WITHOUT_SPINORS = [case for case in CASES if case[1] not in ("pseudofermion", "ratio")]


def name_of(case):
    return f"{case[0].name} {case[1]}"


@pytest.fixture(params=CASES, ids=name_of)
def case(request):
    group, name = request.param
    lattice = lattice_for(
        ((2, 4, 2, 2) if name in QUARKS else (3, 4, 2, 4))[: group.dimensions], group=group
    )
    x, v = fields_of(lattice)
    if name == "bias":  # its levels end at a height of 1
        x = Level([TERMS["Wilson"](lattice)], INTEGRATORS["omf2"], 9).integrate(
            lattice, x, 0 * v, 1.5
        )[0]
    return lattice, TERMS[name](lattice).refresh(x, Noise(lattice, True, (0,))), x, v


def test_the_force_is_the_gradient(case):
    lattice, term, x, v = case

    def difference(h):
        return (term.value(lattice.drift(x, v, h)) - term.value(lattice.drift(x, v, -h))) / (2 * h)

    # A rule of fourth order allows a long step, at which rounding does not spoil a small slope.
    slope = (4 * difference(3e-4) - difference(6e-4)) / 3
    assert_allclose(lattice.dot(term.force(x), v), slope, rtol=1e-6)
    assert abs(slope).min() > 1e-3 and term.work() > lattice.geometry.volume


@pytest.mark.parametrize("case", WITHOUT_SPINORS, indirect=True, ids=name_of)
def test_the_value_is_gauge_invariant(case):
    lattice, term, x, _ = case
    turned = lattice.gauge_transformed(np.random.default_rng(0), lattice.links_to_numpy(x))
    assert_allclose(term.value(lattice.links_from_numpy(turned)), term.value(x), atol=1e-10)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("name", INTEGRATORS)
def test_integrators_are_reversible_and_have_their_order(case, name, nested):
    (lattice, term, x, v), scheme, errors = case, INTEGRATORS[name], []
    other = TERMS["Wilson"](lattice)

    def energy(x, v):
        return term.value(x) + other.value(x) + lattice.dot(v, v) / 2

    for steps in (4, 8):
        inner = Level([other], INTEGRATORS["omf4"], 1) if nested else None
        level = Level([term, *[other] * (not nested)], scheme, steps, inner)
        y, w = level.integrate(lattice, x, v, 0.08)
        errors.append(np.linalg.norm(energy(y, w) - energy(x, v)))
    assert_allclose(level.integrate(lattice, y, -w, 0.08)[0], x, atol=1e-12)
    # The displacement of a force-gradient step leaves out the forces of the inner levels.
    order = 2 if nested and scheme.displacement else scheme.order
    assert np.log2(errors[0] / errors[1]) > order - 0.15
    assert nested or np.log2(errors[0] / errors[1]) < order + 0.15


@pytest.mark.parametrize("engine", ["cpu", "portable"])
@pytest.mark.parametrize("name", INTEGRATORS)
def test_a_sum_of_terms_is_one_fused_trajectory_with_the_same_result(monkeypatch, name, engine):
    lattice = lattice_for((3, 4), engine=engine)
    (x, v), terms = fields_of(lattice), [TERMS[n](lattice) for n in ("Wilson", "weighted sum")]
    level = Level(terms, INTEGRATORS[name], 3)
    with monkeypatch.context() as patch:
        patch.setattr(GaugeTerm, "force", None)
        fused = level.integrate(lattice, x, v, 0.5)
    calls, force = [], GaugeTerm.force
    monkeypatch.setattr(GaugeTerm, "kicks", Term.kicks)
    monkeypatch.setattr(GaugeTerm, "force", lambda *given: calls.append(1) or force(*given))
    assert_allclose(level.integrate(lattice, x, v, 0.5), fused, atol=1e-12)
    assert len(calls) == 2 * level.force_evals()


def distance_from_exact(auxiliary):
    lattice = lattice_for((3, 4))

    def levels(beta):
        inner = Level([GaugeTerm(plaquette_action(lattice), beta)], INTEGRATORS["omf2"], 1)
        return Level([auxiliary(lattice)], INTEGRATORS["force_gradient"], 2, inner)

    hmc, noise, plaquettes = Hmc(lattice, levels, 0.45, 0.2), Noise(lattice, False, (0,)), []
    state = State(noise.links("hot", 1.5, 512), {})
    for index in range(150):
        state, row = hmc.step(state, 1.5, noise.at(index))
        plaquettes.append(1 - plaquette_action(lattice).value(state.x) / 12)
    distance, error = pull(np.transpose(plaquettes[70:]), exact.plaquette(1.5, 12))
    assert error < 0.006 and 0.3 < row["acc"].mean() < 0.99
    return distance


def test_hmc_is_exact_on_nested_levels_unless_a_term_is_refreshed_wrongly():
    class Wrong(Auxiliary):
        def refresh(self, x, noise):
            return Auxiliary(self.lattice, super().refresh(x, noise).phi + 0.3)

    assert distance_from_exact(Auxiliary) < 4 < 6 < distance_from_exact(Wrong)


def test_hmc_carries_its_energy_along_but_only_for_the_same_links_and_beta(monkeypatch):
    lattice, calls, value = lattice_for((3, 4)), [], GaugeTerm.value
    monkeypatch.setattr(GaugeTerm, "value", lambda *given: calls.append(1) or value(*given))

    def fresh():
        action, scheme = plaquette_action(lattice), INTEGRATORS["leapfrog"]
        return Hmc(lattice, lambda beta: Level([GaugeTerm(action, beta)], scheme, 2), 0.5)

    hmc, noise, state = fresh(), Noise(lattice, False, (0,)), State(fields_of(lattice, 32)[0], {})
    for index, (beta, shift, evaluations) in enumerate(
        [(2, 0, 2), (2, 0, 1), (3, 0, 2), (3, 0.1, 2)]
    ):
        state = State(state.x * (1 + shift), {}) if shift else state
        expected = fresh().step(state, beta, noise.at(index))[1]
        calls.clear()
        state, row = hmc.step(state, beta, noise.at(index))
        assert len(calls) == evaluations and 0 < row["acc_mask"].mean() < 1
        np.testing.assert_equal(row, expected)
