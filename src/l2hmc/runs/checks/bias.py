"""Tests of the learned bias. They use a steep potential of their own, as a new one is flat."""

from collections.abc import Iterator

import numpy as np

from l2hmc.lattice.su3.lumps import Lumps, Smearing, stout_steps
from l2hmc.ops import Array
from l2hmc.runs.checks.findings import Finding, all_near_zero, standard_errors, within
from l2hmc.runs.simulation import Simulation
from l2hmc.samplers import State
from l2hmc.samplers.bias.moves import BiasedHmc
from l2hmc.samplers.bias.paired import PLAIN, Settings
from l2hmc.samplers.bias.potential import LEVEL_STEP, LEVELS, Bias, Potential
from l2hmc.samplers.tempering.replicas import Replicas, replicated

_STEP = 1e-4  # of the finite differences
_SAFE_STEP = 0.3  # of HMC, in units of the largest stable one
_CHAINS, _STEPS, _SKIPPED_STEPS = 96, 20, 4


def _measured(simulation: Simulation, smearing: Smearing, x: Array) -> tuple[Lumps, np.ndarray]:
    lumps = simulation.pairing.lumps(smearing, len(x))
    lumps.put(x)
    return lumps, lumps.levels()


def _ensemble(simulation: Simulation, chains: int) -> tuple[State, Bias]:
    """Pairs near equilibrium, and a potential that falls by about 1 over their levels' spread."""
    config, lattice, noise = simulation.config, simulation.lattice, simulation.noise.at("bias")
    cold = State(noise.links("cold", config.beta, chains), {})
    replicas = Replicas(lattice, replicated(lattice, cold, 2))
    simulation.pairing.settle(replicas, config.beta, noise)
    x, steps = replicas.links([PLAIN]), stout_steps(config.bias.smearing or 3)
    lumps, _ = _measured(simulation, Smearing(steps, 0.0), x)
    smearing = Smearing(steps, float(lumps.mean_actions().mean()))
    _, levels = _measured(simulation, smearing, x)
    width = max(3 * levels.std(), 3 * LEVEL_STEP)
    return replicas.state(), Bias(
        smearing, Potential(-3 * np.tanh((LEVELS - levels.mean()) / width))
    )


def check_moves(simulation: Simulation) -> Iterator[Finding]:
    """Tests the lump height, the force and the biased move, on the simulation's own lattice."""
    lattice, beta, noise = simulation.lattice, simulation.config.beta, simulation.noise.at("check")
    (x, _), (smearing, potential) = _ensemble(simulation, 2)
    to_numpy, v = lattice.ops.to_numpy, noise.momenta(2)

    def level(links: Array) -> np.ndarray:
        return _measured(simulation, smearing, links)[1]

    turned = lattice.gauge_transformed(noise.generator("gauge"), lattice.links_to_numpy(x))
    yield within("bias: gauge invariance", [level(lattice.links_from_numpy(turned)) - level(x)])

    lumps = simulation.pairing.lumps(smearing, 2)
    hmc = BiasedHmc(simulation.metropolis, _SAFE_STEP * simulation.action.stable_step(beta))
    force = hmc.force(lumps, potential, x)
    size = np.sqrt(to_numpy(lattice.chain_sum(force * force)))
    along = to_numpy(lattice.chain_sum(force * v))
    ahead, behind = (potential(level(lattice.drift(x, s * v))) for s in (_STEP, -_STEP))
    miss = (along - (ahead - behind) / (2 * _STEP)) / (size + 1e-6)
    yield within("bias: force against finite differences", [miss], 1e-4)

    if sweep := simulation.pairing.sweep:
        lumps.put(x)
        for backwards in (False, True):
            order = noise.generator("order")
            lumps.levels(sweep.sweeps.shuffled_overrelaxation(lumps.links, order, backwards))
        undone = simulation.pairing.lattice.compiled.to_numpy(lumps.links)
        yield within("bias: reversibility of the sweep", [undone - to_numpy(x)], 1e-6)
    else:
        coupling = lattice.ops.asarray(beta, "float64")
        end = hmc.integrate(lumps, potential, x, v, coupling)
        back = hmc.integrate(lumps, potential, end.x, -end.v, coupling)
        yield within("bias: reversibility of HMC", map(to_numpy, (back.x - x, back.v + v)), 1e-6)


def check_swaps(simulation: Simulation) -> Finding:
    """The plain replica must have the same lumps with the potential as without it."""
    pairing, beta = simulation.pairing, simulation.config.beta
    start, steep = _ensemble(simulation, _CHAINS)
    settings = Settings(3, 1, _SAFE_STEP * simulation.action.stable_step(beta))
    means: list[np.ndarray] = []
    for bias in (steep, steep._replace(potential=Potential(0 * LEVELS))):
        transition, noise = pairing.transition(bias, settings), simulation.noise.at(len(means))
        state, levels = start, []
        for index in range(_STEPS):
            state, statistics = transition.step(state, beta, noise.at(index))
            levels.append(np.log(statistics["lump"]))
        means.append(np.mean(levels[_SKIPPED_STEPS:], 0))
    distance = standard_errors(means[0] - means[1])
    return all_near_zero("bias: swaps keep the plain replica exact", {"its lump height": distance})
