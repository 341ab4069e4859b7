"""The generalised leapfrog layers of arXiv:1711.09268 and 2105.03418."""

import math
from functools import partial
from typing import Any

import numpy as np

from l2hmc.configs.schema import Config, HeadWeights
from l2hmc.dynamics.learned import Layers, with_step_sizes
from l2hmc.dynamics.metropolis import Proposal, hamiltonian
from l2hmc.dynamics.randomness import Noise
from l2hmc.lattice.protocol import Lattice
from l2hmc.network.custom import CustomNetwork
from l2hmc.network.dense import DenseNetwork
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays, Carry

Network = DenseNetwork | CustomNetwork

_PER_LAYER = ("log_xeps", "log_veps", "mask")


class DenseLayers(Layers):
    """A half kick, two link updates on complementary masks, and a half kick.

    The networks' arrays have a leading layer axis, unless all layers share them.
    """

    def __init__(self, lattice: Lattice, config: Config, custom: Any = None) -> None:
        self._lattice, self._ops = lattice, lattice.ops
        self._dynamics, self._config = config.dynamics, config.network
        self._scales_links = config.dynamics.use_ncp and lattice.scalable

        def network(name: str, weights: HeadWeights, heads: str) -> Network:
            features, size = (
                (lattice.link_channels, *lattice.shape),
                math.prod(lattice.momentum_shape),
            )
            sizes = (features, size, {head: getattr(weights, head) for head in heads})
            if custom:
                return CustomNetwork(lattice.ops, name, custom, *sizes)
            return DenseNetwork(lattice.ops, name, config.network, config.conv, *sizes, config.half)

        self._vnet = network("vnet", config.net_weights.v, "stq")
        xnets = [
            network(name, config.net_weights.x, "stq" if self._scales_links else "tq")
            for name in (("xnet0", "xnet1") if config.dynamics.use_split_xnets else ("xnet",))
        ]
        self._xnets = (xnets[0], xnets[-1])
        self._networks = [self._vnet, *xnets]
        self._scans = {way: self._ops.scan(partial(self._layer, way)) for way in (True, False)}
        self._moment_scan = self._ops.scan(self._layer_moments)

    def init(self, rng: np.random.Generator) -> Weights:
        count, separate = self._dynamics.nleapfrog, self._dynamics.use_separate_networks
        weights = Weights({}, {})
        for network in self._networks:
            copies = [network.init(rng) for _ in range(count if separate else 1)]
            for target, parts in zip(weights, zip(*copies, strict=True), strict=True):
                for name, first in parts[0].items():
                    target[name] = np.stack([part[name] for part in parts]) if separate else first
        links = (len(self._lattice.shape), *self._lattice.shape)
        masks = [rng.permutation(math.prod(links)).reshape(links) % 2.0 for _ in range(count)]
        weights.buffers["mask"] = np.stack(masks)
        return with_step_sizes(weights, self._dynamics, log_xeps=count, log_veps=count)

    def parameter_count(self) -> int:
        copies = self._dynamics.nleapfrog if self._dynamics.use_separate_networks else 1
        return copies * sum(network.parameter_count() for network in self._networks)

    def draw_dropout(self, noise: Noise, nchains: int) -> Arrays:
        rate, units, masks = self._config.dropout_prob, self._config.units[-1:], {}
        for network in self._networks if rate else ():
            name = f"{network.name}.keep"
            kept = noise.uniform(name, nchains, units) >= rate
            masks[name] = self._ops.astype(kept, self._lattice.dtype) / (1 - rate)
        return masks

    def plan(self, weights: Arrays, forward: bool) -> Arrays:
        return weights

    def _split(self, weights: Arrays) -> tuple[Arrays, Arrays]:
        """The arrays that have a layer axis, and the others."""
        separate = self._dynamics.use_separate_networks
        rows = {name: a for name, a in weights.items() if separate or name in _PER_LAYER}
        return rows, {name: a for name, a in weights.items() if name not in rows}

    def run(
        self, plan: Arrays, x: Array, v: Array, beta: Array, forward: bool, dropout: Arrays
    ) -> Proposal:
        ops, lattice, merged = self._ops, self._lattice, self._dynamics.merge_directions
        rows, shared = self._split(plan)
        constants = shared | dropout | {"beta": beta}
        logdet = ops.asarray([0.0] * lattice.nchains(x), "float64")
        force = self._force(x, beta)
        traces = []
        if self._dynamics.verbose:
            traces.append(
                {"energy": hamiltonian(lattice, x, v, beta)[None], "logdet": logdet[None]}
            )
        for way in (True, False) if merged else (forward,):
            if not way:
                order = range(self._dynamics.nleapfrog - 1, -1, -1)
                rows = {name: ops.take(a, order) for name, a in rows.items()}
                v = -v if merged else v
            (x, v, force, logdet), trace = self._scans[way]((x, v, force, logdet), rows, constants)
            traces.append(trace)
        joined = {name: ops.concat([trace[name] for trace in traces]) for name in traces[0]}
        return Proposal(x, v, logdet, joined)

    def _force(self, x: Array, beta: Array) -> Array:
        return self._lattice.force(x, self._ops.astype(beta, self._lattice.dtype))

    def _layer(
        self, forward: bool, carry: Carry, row: Arrays, constants: Arrays
    ) -> tuple[Carry, Arrays]:
        lattice, weights = self._lattice, row | constants
        x, v, force, logdet = carry
        v, log_scale = self._kick(weights, x, v, force, forward)
        for half in (0, 1) if forward else (1, 0):
            x, link_scale = self._move(weights, x, v, half, forward)
            log_scale = log_scale + link_scale
        force = self._force(x, weights["beta"])
        v, last_scale = self._kick(weights, x, v, force, forward)
        logdet = logdet + lattice.chain_sum(log_scale + last_scale)
        trace = {}
        if self._dynamics.verbose:
            trace = {"energy": hamiltonian(lattice, x, v, weights["beta"]), "logdet": logdet}
        return (x, v, force, logdet), trace

    def _heads(self, net: Network, weights: Arrays, features: Array, vector: Array) -> Arrays:
        keep = weights.get(f"{net.name}.keep")
        outputs = net.apply(weights, features, self._lattice.flatten(vector), keep)
        return {head: self._lattice.unflatten(output) for head, output in outputs.items()}

    def _kick(
        self, weights: Arrays, x: Array, v: Array, force: Array, forward: bool
    ) -> tuple[Array, Array]:
        ops, eps = self._ops, self._ops.exp(weights["log_veps"])
        heads = self._heads(self._vnet, weights, self._lattice.link_features(x), force)
        exponent = eps / 2 * heads["s"]
        impulse = eps / 2 * (force * ops.exp(eps * heads["q"]) + heads["t"])
        if forward:
            return v * ops.exp(exponent) - impulse, exponent
        return (v + impulse) * ops.exp(-exponent), -exponent

    def _moving(self, weights: Arrays, half: int) -> Array:
        return self._lattice.link_mask(1 - weights["mask"] if half else weights["mask"])

    def _move(
        self, weights: Arrays, x: Array, v: Array, half: int, forward: bool
    ) -> tuple[Array, Array]:
        ops, lattice, eps = self._ops, self._lattice, self._ops.exp(weights["log_xeps"])
        moving = self._moving(weights, half)
        heads = self._heads(self._xnets[half], weights, lattice.link_features(x, 1 - moving), v)
        shift = moving * eps * (v * ops.exp(eps * heads["q"]) + heads["t"])
        if not self._scales_links:
            return lattice.drift(x, shift if forward else -shift), 0.0
        exponent = moving * eps * heads["s"]
        if not forward:
            return lattice.scale(lattice.drift(x, -shift), -exponent)
        x, log_scale = lattice.scale(x, exponent)
        return lattice.drift(x, shift), log_scale

    def moments(self, weights: Arrays, x: Array, v: Array, beta: Array) -> Arrays:
        """Taken at the trajectory's start, where links and momenta are typical of every layer."""
        if not self._config.use_batch_norm:
            return {}
        _, found = self._moment_scan((x, v, self._force(x, beta)), *self._split(weights))
        if self._dynamics.use_separate_networks:
            return found
        return {name: self._ops.mean(a, 0) for name, a in found.items()}

    def _layer_moments(self, carry: Carry, row: Arrays, shared: Arrays) -> tuple[Carry, Arrays]:
        lattice, weights, (x, v, force) = self._lattice, row | shared, carry
        found = self._vnet.moments(weights, lattice.link_features(x), lattice.flatten(force))
        for half, xnet in enumerate(self._networks[1:]):
            features = lattice.link_features(x, 1 - self._moving(weights, half))
            found |= xnet.moments(weights, features, lattice.flatten(v))
        return carry, found
