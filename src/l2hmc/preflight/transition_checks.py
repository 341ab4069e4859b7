"""Tests that each transition of a sampler keeps an ensemble in equilibrium, and how it does."""

import math
from collections.abc import Iterator

import numpy as np

from l2hmc.analysis.diagnostics import SIGMAS
from l2hmc.analysis.estimate import show
from l2hmc.analysis.findings import Finding, all_near_zero, standard_errors, within
from l2hmc.analysis.gamma import gamma_method
from l2hmc.build.samplers import Samplers
from l2hmc.build.simulation import Simulation
from l2hmc.build.theory import exact_values
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.view import NetworkView
from l2hmc.ops import Array
from l2hmc.preflight import quark_checks
from l2hmc.samplers import Noise, State, Transition
from l2hmc.samplers.determinant.hops import determinant_of
from l2hmc.samplers.hmc.integrators import INTEGRATORS
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics
from l2hmc.samplers.hmc.transition import Hmc, HmcSettings
from l2hmc.samplers.metropolis import TrajectoryTransition
from l2hmc.samplers.on_host import OnHost, on_own_arrays

# The tests take at least this many chains, and more if their links hold few real numbers.
_FEWEST_CHAINS, _MOST_CHAINS, _NUMBERS_OF_A_SITE = 64, 256, 1024
_THERMALISING_STEPS, _THERMALISING_FORCES, _TARGET_ACCEPTANCE = 20, 12, 0.75
# A fault needs some steps to show, so the first ones are left out of the means.
_STEPS, _SKIPPED_STEPS, _STEPS_BETWEEN_IDENTITIES = 24, 8, 2
_FEWEST_MOVES = 5


def check(samplers: Samplers, names: list[str]) -> Iterator[Finding]:
    """Each part of a sampler is tested alone, so that no other part can make up for its fault."""
    simulation, config = samplers.simulation, samplers.simulation.config
    numbers = config.dynamics.dim * config.group.link_width
    beta = config.beta
    chains = min(max(_NUMBERS_OF_A_SITE // numbers, _FEWEST_CHAINS), _MOST_CHAINS)
    chains = _FEWEST_CHAINS if config.kappa else chains
    lattice = "x".join(map(str, simulation.lattice.shape))
    x, workable = _equilibrium(simulation, beta, chains)
    for name in names:
        # Exactness does not depend on the settings, so the open ones are not tuned.
        whole = samplers.prepare(name, beta, chains, {}, workable=workable)
        noise = simulation.noise.at(name)
        state, moves = whole.start(State(x, {}), beta, noise.at("start")), 0
        for number, part in enumerate(whole.parts()):
            walk = Walk(simulation, part, state, beta, noise.at("part", number))
            moves += walk.moves
            for finding in walk.findings():
                yield finding._replace(name=f"{name}, {part.name}: {finding.name}")
        detail = f"{moves} times in {chains} chains on {lattice}"
        advice = "" if moves >= _FEWEST_MOVES else ", which tests nothing: lower the step size"
        yield Finding(f"{name}: moves", not advice, detail + advice)


def _equilibrium(simulation: Simulation, beta: float, chains: int) -> tuple[Array, HmcSettings]:
    """Links thermalised by HMC, and settings with which it accepts about three in four."""
    config, noise = simulation.config, simulation.noise.at("check")
    start = "cold" if config.action_terms or config.kappa else config.group.starts[0]
    state = State(simulation.dynamics.starts(start).settled(beta, chains, noise), {})
    integrator = config.hmc.integrator or "omf2"
    forces = INTEGRATORS[integrator].forces_a_step
    eps = 0.25 * simulation.action.stable_step(beta) * forces**0.75
    for index in range(_THERMALISING_STEPS):
        settings = HmcSettings(integrator, eps, math.ceil(_THERMALISING_FORCES / forces))
        state, statistics = simulation.dynamics.hmc(settings).step(state, beta, noise.at(index))
        eps *= math.exp(0.5 * (statistics["acc"].mean() - _TARGET_ACCEPTANCE))
    return state.x, settings


class Walk:
    """Some steps of one transition from equilibrium, and what they show."""

    def __init__(
        self,
        simulation: Simulation,
        transition: Transition,
        state: State,
        beta: float,
        noise: Noise,
    ) -> None:
        self._simulation, self._lattice = simulation, simulation.lattice
        self._transition, self._beta, self._noise = transition, beta, noise
        self._states, self._statistics = [state], []
        for index in range(_STEPS):
            state, statistics = transition.step(state, beta, noise.at(index))
            self._states.append(state)
            self._statistics.append(statistics)
        standard = simulation.standard_observables
        rows = [standard.measure_without_flow(state.x) for state in self._states]
        self._series = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        self.moves = int(np.sum(abs(np.diff(self._series["plaqs"], axis=0)) > 1e-12))

    def findings(self) -> Iterator[Finding]:
        yield self._stays_in_equilibrium()
        inner, lattice, x, noise = self._transition, self._lattice, self._states[0].x, self._noise
        if isinstance(inner, OnHost):
            (x, noise), lattice, inner = inner.enter(x, noise), inner.lattice, inner.inner
        if isinstance(inner, Hmc) and "iterations" in inner.statistics:
            yield quark_checks.reversibility(inner, x, self._beta, noise.at("retrace"))
            yield self.balance()
            return
        if isinstance(inner, TrajectoryTransition):
            yield self._retraces(inner, lattice, x, noise.at("retrace"))
            yield self.balance()
            return
        yield self._repeats()
        if self._transition.reversible:
            yield self._detailed_balance()

    def _stays_in_equilibrium(self) -> Finding:
        states = self._states[_SKIPPED_STEPS::_STEPS_BETWEEN_IDENTITIES]
        misses = [
            self._schwinger_dyson(s.x, self._noise.at("probe", n)) for n, s in enumerate(states)
        ]
        distances = {"the Schwinger-Dyson identity": standard_errors(np.mean(misses, 0))}
        if exact := exact_values(self._simulation.config, self._beta):
            plaquette, charge = (self._series[n][_SKIPPED_STEPS:] for n in ("plaqs", "intQ"))
            distances["the plaquette"] = standard_errors(plaquette.mean(0) - exact["plaqs"])
            distances["Q"] = standard_errors(charge.mean(0), 1)
            distances["Q^2"] = standard_errors((charge**2).mean(0) - exact["Q2"], 1)
        dynamics = self._simulation.dynamics
        if isinstance(dynamics, QuarkDynamics) and dynamics.has_determinant:
            links = (self._lattice.links_to_numpy(s.x) for s in (self._states[0], *states))
            first, *later = map(determinant_of(dynamics), links)
            distances["the determinant"] = standard_errors(np.mean(later, 0) - first)
        return all_near_zero("equilibrium", distances)

    def _schwinger_dyson(self, x: Array, noise: Noise) -> np.ndarray:
        """|grad S|^2 - laplace S for each chain, whose mean is 0 in equilibrium.

        S has freshly drawn pseudofermions. The Laplacian is the mean second derivative along
        random directions.
        """
        dynamics, step = self._simulation.dynamics, 1e-3
        lattice, (x, noise) = dynamics.lattice, on_own_arrays(dynamics.lattice, x, noise)
        # At beta = 0 there is no action, and a tiny one still tests the Haar measure.
        level = dynamics.level(HmcSettings("leapfrog", 1.0, 1), max(self._beta, 1e-6))
        terms, direction = level.refreshed(x, noise).all_terms(), noise.momenta(lattice.nchains(x))
        force, values = sum(term.force(x) for term in terms), []
        for shift in (step, 0.0, -step):
            moved = lattice.drift(x, direction, shift)
            values.append(sum(term.value(moved) for term in terms))
        curvature = (values[0] - 2 * values[1] + values[2]) / step**2
        return lattice.ops.to_numpy(lattice.dot(force, force) - curvature)

    def _retraces(
        self, transition: TrajectoryTransition, lattice: Lattice, x: Array, noise: Noise
    ) -> Finding:
        v, beta = noise.momenta(lattice.nchains(x)), self._beta
        end = transition.propose(x, v, beta, noise)
        back = transition.retrace(x, end, beta, noise)
        misses = (back.x - x, back.v - v, back.logdet + end.logdet)
        return within("reversibility", map(lattice.ops.to_numpy, misses), 1e-6)

    def balance(self) -> Finding:
        """exp(-dH) has heavy tails, so the verdict is on an equivalent: <acc> = 2 P(dH < 0)."""
        rows = self._statistics[_SKIPPED_STEPS:]
        dH, acc = (np.stack([row[name] for row in rows], 1) for name in ("dH", "acc"))
        mean = gamma_method(np.exp(np.minimum(-dH, 300))).mean
        detail = f"{show(mean)}, at an acceptance of {acc.mean():.2f}"
        if acc.sum() < _FEWEST_MOVES:
            return Finding("mean exp(-dH)", False, f"{detail}: lower the step size")
        distance = standard_errors((acc - 2.0 * (dH < 0) - (dH == 0)).ravel(), 1)
        return Finding("mean exp(-dH)", distance < SIGMAS, detail)

    def _repeats(self) -> Finding:
        """A step that has random numbers or a memory of its own cannot be resumed."""
        again, _ = self._transition.step(self._states[0], self._beta, self._noise.at(0))
        miss = self._lattice.ops.to_numpy(again.x - self._states[1].x)
        return within("the same random numbers give the same step", [miss], 1e-12)

    def _detailed_balance(self) -> Finding:
        """Under detailed balance a pair of successive fields is as likely as the reversed pair.

        So any function that changes its sign when they are exchanged has the mean 0.
        """
        odd = {}
        for name in ("plaqs", "sinQ"):
            changes = np.diff(self._series[name], axis=0)
            odd[f"the skew of the changes of {name}"] = (changes * (abs(changes) > 1e-10)) ** 3
        view, to_numpy = NetworkView(self._lattice), self._lattice.ops.to_numpy
        links = np.stack([to_numpy(view.features(state.x)) for state in self._states])
        sites = tuple(range(1, links.ndim - 1))
        for axis in sites[1:]:
            gradient = np.roll(links, 1, axis) - np.roll(links, -1, axis)
            drift = np.sum(links[:-1] * gradient[1:], sites)
            odd[f"the drift of the links along axis {axis - 2}"] = drift * (abs(drift) > 1e-8)
        distances = {name: standard_errors(values.sum(0)) for name, values in odd.items()}
        return all_near_zero("detailed balance", distances)
