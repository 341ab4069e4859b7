"""Tests of the Dirac operator, its solvers and the terms of the dynamical quarks."""

import math
from collections.abc import Iterator

import numpy as np

from l2hmc.analysis.findings import Finding, within
from l2hmc.build.simulation import Simulation
from l2hmc.build.theory import valence_quarks
from l2hmc.lattice.noise import Noise
from l2hmc.ops import Array
from l2hmc.preflight.theory_checks import force_miss
from l2hmc.quarks.layout import Layout
from l2hmc.quarks.operator import Couplings, Dirac
from l2hmc.quarks.solvers import SOLVERS
from l2hmc.samplers.determinant.hops import determinant_of
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics, Splitting
from l2hmc.samplers.hmc.quark_tuning import MOST_IRREVERSIBILITY
from l2hmc.samplers.hmc.transition import Hmc, HmcSettings
from l2hmc.samplers.on_host import on_own_arrays

_UNSTABLE_DH = 5


def check(simulation: Simulation) -> Iterator[Finding]:
    dynamics, noise = simulation.dynamics, simulation.noise.at("check", "quarks")
    x, noise = on_own_arrays(dynamics.lattice, noise.links("hot", 0.0, 2), noise)
    sea = [dynamics.sea.couplings] if isinstance(dynamics, QuarkDynamics) else []
    for couplings in dict.fromkeys([*sea, *valence_quarks(simulation.config)]):
        for finding in _of_the_operator(Layout(dynamics.lattice), x, couplings, noise):
            yield finding._replace(name=f"quarks at kappa {couplings.kappa:g}: {finding.name}")
    if isinstance(dynamics, QuarkDynamics):
        yield from _of_the_terms(dynamics, x, noise, simulation.config.hmc.masses)


def _of_the_operator(
    layout: Layout, x: Array, couplings: Couplings, noise: Noise
) -> Iterator[Finding]:
    lattice, rng, dirac = layout.gauge, noise.generator("spinors"), Dirac(layout, x, couplings)
    shape = (2, dirac.nchains, 1, *lattice.shape, *layout.spinor_shape)
    psi, chi = rng.normal(size=shape) + 1j * rng.normal(size=shape)

    def times(operator: Dirac, spinor: np.ndarray) -> np.ndarray:
        return layout.to_numpy(operator(layout.from_numpy(spinor)))

    gamma5 = np.repeat([[1], [-1]], layout.spinor_shape[0] // 2, 0)
    left, right = np.vdot(chi, gamma5 * times(dirac, psi)), np.vdot(gamma5 * times(dirac, chi), psi)
    yield within("gamma_5 hermiticity", [(left - right) / psi.size**0.5], 1e-11)

    turned = lattice.gauge_transformed(noise.generator("gauge"), lattice.links_to_numpy(x))
    turn = lattice.group.matrices(lattice.group.haar(noise.generator("gauge"), lattice.shape)).mT
    found = times(Dirac(layout, lattice.links_from_numpy(turned), couplings), psi @ turn)
    yield within("gauge covariance", [found - times(dirac, psi) @ turn], 1e-11)

    for name, solver in SOLVERS.items():
        solution = solver().propagate(dirac, layout.from_numpy(psi))
        yield within(f"the residue of {name}", [layout.to_numpy(dirac(solution)) - psi], 1e-9)


def _of_the_terms(
    dynamics: QuarkDynamics, x: Array, noise: Noise, masses: tuple[float, ...] | None
) -> Iterator[Finding]:
    lattice, chosen = dynamics.lattice, Splitting().masses if masses is None else masses
    splitting = Splitting(chosen, [0] * (len(chosen) + 1), tolerance=1e-11, action_tolerance=1e-13)
    level = dynamics.level(HmcSettings("omf2", 0.1, 1), 1.0, splitting).refreshed(x, noise)
    for name, term in dict(zip(dynamics.names(splitting), level.terms, strict=False)).items():
        miss = force_miss(lattice, term.value, term.force(x), x, noise.momenta(lattice.nchains(x)))
        yield within(f"{name}: force against finite differences", [miss], 1e-6)
        first, again = (lattice.ops.to_numpy(term.value(links)) for links in (x, x + 0))
        yield within(
            f"{name}: action against its refreshment", [(first - again) / (abs(first) + 1)], 1e-9
        )


def reversibility(hmc: Hmc, x: Array, beta: float, noise: Noise) -> Finding:
    """A trajectory that meets a tiny eigenvalue magnifies any error, but is never accepted."""
    dH, miss = hmc.there_and_back(x, beta, noise)
    stable = abs(dH) < _UNSTABLE_DH
    typical = np.sqrt(np.mean(miss[stable] ** 2)) if stable.any() else np.inf
    return within("reversibility of H", [typical], 10 * MOST_IRREVERSIBILITY)


def determinant(dynamics: QuarkDynamics, noise: Noise) -> Finding:
    """It applies the operator to every unit vector, so the lattice must be small."""
    layout, lattice = dynamics.sea.layout, dynamics.lattice
    x, _ = on_own_arrays(lattice, noise.links("hot", 0.0, 1), noise)
    size = lattice.geometry.volume * math.prod(layout.spinor_shape)
    units = np.eye(size, dtype=complex).reshape(size, 1, *lattice.shape, *layout.spinor_shape)
    links = lattice.links_to_numpy(x)
    dirac = Dirac(layout, lattice.links_from_numpy(links.repeat(size, 0)), dynamics.sea.couplings)
    matrix = layout.to_numpy(dirac(layout.from_numpy(units))).reshape(size, size)
    miss = determinant_of(dynamics)(links) - np.linalg.slogdet(matrix).logabsdet
    return within("quarks: the exact determinant against the operator", [miss])
