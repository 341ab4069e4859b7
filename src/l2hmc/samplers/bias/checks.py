"""Tests of the learned bias. They use a steep potential of their own, as a new one is flat."""

from collections.abc import Iterator

import numpy as np

from l2hmc.analysis.findings import Finding, all_near_zero, standard_errors, within
from l2hmc.lattice.lumps import Lumps, Smearing, stout_steps
from l2hmc.ops import Array
from l2hmc.samplers.bias.coordinate import Coordinate
from l2hmc.samplers.bias.local import RADII
from l2hmc.samplers.bias.moves import BiasedHmc, BiasTerm
from l2hmc.samplers.bias.paired import Settings
from l2hmc.samplers.bias.pairing import Pairing
from l2hmc.samplers.bias.potential import LEVEL_STEP, LEVELS, Bias, Potential
from l2hmc.samplers.built_in import Setup
from l2hmc.samplers.hmc.quark_dynamics import QuarkSettings
from l2hmc.samplers.on_host import on_own_arrays
from l2hmc.samplers.protocol import State
from l2hmc.samplers.replicas import replicated
from l2hmc.samplers.starts import SETTLING_STEPS, thermalised

_STEP = 1e-4  # of the finite differences
_SAFE_STEP = 0.3  # of HMC, in units of the largest stable one
_SAFE_QUARK_STEP = 0.15
_CHAINS, _STEPS, _SKIPPED_STEPS = 96, 20, 4


def _measured(pairing: Pairing, smearing: Smearing, x: Array) -> tuple[Lumps, np.ndarray]:
    lumps = pairing.lumps(smearing, len(x))
    lumps.put(x)
    return lumps, lumps.levels()


def _settings(setup: Setup, proposals: int = 1) -> Settings:
    quarks = QuarkSettings("omf2", _SAFE_QUARK_STEP, 2, [], [0], "bicgstab", 1e-9, 1e-11, 0.0)
    return Settings(
        proposals, 1, _SAFE_STEP * setup.action.stable_step(setup.config.beta), quarks, 2, 3
    )


def _ensemble(setup: Setup, pairing: Pairing, chains: int, local: bool) -> tuple[Array, Bias]:
    """Links near equilibrium, and a potential that falls by about 1 over their levels' spread."""
    config, noise = setup.config, setup.noise.at("bias")
    cold = pairing.dynamics.starts("cold").links(config.beta, chains, noise)
    links = thermalised(cold, pairing.plain, SETTLING_STEPS, config.beta, noise)
    x, steps = (
        on_own_arrays(pairing.lattice, links, noise)[0],
        stout_steps(config.bias.smearing or 3),
    )
    lumps, _ = _measured(pairing, Smearing(steps, 0.0), x)
    smearing = Smearing(steps, float(lumps.mean_actions().mean()))
    if pairing.coordinate:
        values = pairing.coordinate.values(links)
        pairing.coordinate.calibrate(values.mean(), values.std())
    lumps, levels = _measured(pairing, smearing, x)
    levels = lumps.hypercube_levels().max(1) if local else levels
    width = max(3 * levels.std(), 3 * LEVEL_STEP)
    # A local potential must be deeper, as the highest hypercube is one among many.
    values = -(6 if local else 3) * np.tanh((LEVELS - levels.mean()) / width)
    return links, Bias(smearing, Potential(values), local)


def check_coordinate(setup: Setup, coordinate: Coordinate) -> Finding:
    lattice, block = setup.lattice, setup.config.bias.coordinate or {}
    x = setup.noise.at("coordinate").links("hot", 0.0, 3)
    together = coordinate.values(x)
    alone = [coordinate.values(lattice.ops.take(x, [n], lattice.chain_axis))[0] for n in range(3)]
    name = f"bias.coordinate={block['_target_']}: independence between chains"
    misses = (together - alone) / (np.abs(together).max() or 1)
    return within(name, [misses], np.finfo(lattice.dtype).eps ** 0.5)


def check_window(setup: Setup, pairing: Pairing) -> Iterator[Finding]:
    """Tests the sweeps around a hypercube, on the run's own lattice."""
    lattice, action = pairing.lattice, pairing.dynamics.action
    x, bias = _ensemble(setup, pairing, 2, local=True)
    x, noise = on_own_arrays(lattice, x, setup.noise.at("check"))
    corners = noise.generator("corners").integers(lattice.shape, size=(2, len(lattice.shape)))
    lumps, window = pairing.lumps(bias.smearing, 2), pairing.window(bias.smearing, 2)
    fields, engine = lattice.ops.to_numpy(x).copy(), lattice.compiled

    def swept(backwards: bool) -> np.ndarray:
        window.read(fields, corners)
        for region in range(len(RADII))[:: -1 if backwards else 1]:
            level = window.sweep(region, 0, backwards)
        window.write(fields)
        lumps.links[...] = engine.array(fields.shape, fields)
        return level

    level, marked = swept(False), lattice.geometry.site_numbers(corners.T)
    miss = level - lumps.hypercube_levels()[[0, 1], marked]
    yield within("bias: the level of the marked hypercube", [miss])
    before, after = (lattice.ops.to_numpy(action.value(y)) for y in (x, lumps.taken()))
    yield within("bias: a local sweep keeps the action", [after / before - 1])
    swept(True)
    yield within("bias: reversibility of a local sweep", [fields - lattice.ops.to_numpy(x)], 1e-6)


def check_moves(setup: Setup, pairing: Pairing) -> Iterator[Finding]:
    """Tests the lump height, the force and the biased move, on the run's own lattice."""
    lattice, beta = pairing.lattice, setup.config.beta
    x, (smearing, potential, _) = _ensemble(setup, pairing, 2, local=False)
    x, noise = on_own_arrays(lattice, x, setup.noise.at("check"))
    to_numpy, v = lattice.ops.to_numpy, noise.momenta(2)

    def level(links: Array) -> np.ndarray:
        return _measured(pairing, smearing, links)[1]

    turned = lattice.gauge_transformed(noise.generator("gauge"), lattice.links_to_numpy(x))
    yield within("bias: gauge invariance", [level(lattice.links_from_numpy(turned)) - level(x)])

    lumps = pairing.lumps(smearing, 2)
    if not (pairing.coordinate and pairing.sweeps):  # sweeps need no gradient of a user's module
        force = BiasTerm(lattice, lumps, potential).force(x)
        size = np.sqrt(to_numpy(lattice.dot(force, force)))
        along = to_numpy(lattice.dot(force, v))
        ahead, behind = (potential(level(lattice.drift(x, v, s))) for s in (_STEP, -_STEP))
        miss = (along - (ahead - behind) / (2 * _STEP)) / (size + 1e-6)
        yield within("bias: force against finite differences", [miss], 1e-4)
    if sweeps := pairing.sweeps:
        lumps.put(x)
        for backwards in (False, True):
            order = noise.generator("order")
            lumps.levels(sweeps.shuffled_overrelaxation(lumps.links, order, backwards))
        undone = pairing.lattice.compiled.to_numpy(lumps.links)
        yield within("bias: reversibility of the sweep", [undone - to_numpy(x)], 1e-6)
    else:
        hmc = BiasedHmc(lattice, pairing.trajectories(_settings(setup))).hmc(lumps, potential)
        back = hmc.retrace(x, hmc.propose(x, v, beta, noise), beta, noise)
        yield within("bias: reversibility of HMC", map(to_numpy, (back.x - x, back.v - v)), 1e-6)


def check_swaps(setup: Setup, pairing: Pairing, local: bool = False) -> Finding:
    """The plain replica must have the same lumps with the potential as without it."""
    beta = setup.config.beta
    x, steep = _ensemble(setup, pairing, _CHAINS, local)
    start, settings = replicated(setup.lattice, State(x, {}), 2), _settings(setup, 3)
    means: list[np.ndarray] = []
    for bias in (steep, steep._replace(potential=Potential(0 * LEVELS))):
        transition, noise = pairing.transition(bias, settings), setup.noise.at(len(means))
        state, levels = start, []
        for index in range(_STEPS):
            state, statistics = transition.step(state, beta, noise.at(index))
            levels.append(statistics["lump"] if pairing.coordinate else np.log(statistics["lump"]))
        means.append(np.mean(levels[_SKIPPED_STEPS:], 0))
    distance = standard_errors(means[0] - means[1])
    return all_near_zero("bias: swaps keep the plain replica exact", {"its lump height": distance})
