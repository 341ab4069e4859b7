"""The generalised leapfrog layers of arXiv:1711.09268 and 2105.03418."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from l2hmc.lattice.noise import Noise
from l2hmc.lattice.view import NetworkView
from l2hmc.network.protocol import MakeNetwork, Network
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays, Carry
from l2hmc.samplers.learned.leapfrog import Layers, Layout
from l2hmc.samplers.metropolis import Metropolis, Proposal

_PER_LAYER = ("log_xeps", "log_veps", "mask")


class DenseOptions(NamedTuple):
    x_heads: dict[str, float]  # the factors on s, t and q of the link updates
    v_heads: dict[str, float]  # and on those of the kicks
    scales_links: bool  # whether the links are scaled as well as shifted, where the group can
    equivariant: bool  # whether an invariant network is to give an equivariant map
    split_xnets: bool  # whether the two link updates have a network each
    batch_norm: bool  # whether the networks keep running statistics


class DenseLayers(Layers):
    """A half kick, two link updates on complementary masks, and a half kick.

        v' = v exp(eps s / 2) - (eps / 2) (F exp(eps q) + t)      (s, t, q) = vnet(x, F)
        x' = scale(x, eps s) + eps (v exp(eps q) + t)             (s, t, q) = xnet(frozen x, v)

    The networks' arrays have a leading layer axis, unless all layers share them.

    In `equivariant` layers each half of the links is a set of whole hypercubes. No link is scaled.
    In SU(N), s, t and q are one number for each link, and t multiplies F or v.
    """

    def __init__(
        self,
        metropolis: Metropolis,
        layout: Layout,
        options: DenseOptions,
        make_network: MakeNetwork,
    ) -> None:
        lattice, view = metropolis.lattice, NetworkView(metropolis.lattice)
        self._metropolis, self._lattice, self._ops = metropolis, lattice, lattice.ops
        self._view, self._layout, self._batch_norm = view, layout, options.batch_norm
        scale = lattice.group.scale if options.scales_links and not options.equivariant else None
        self._equivariant = options.equivariant
        self._scale = scale and partial(scale, lattice.ops)

        sizes = (view.channels, *lattice.shape), math.prod(lattice.momentum_shape)
        x_heads = {head: options.x_heads[head] for head in ("stq" if self._scale else "tq")}
        self._vnet = make_network("vnet", *sizes, options.v_heads)
        xnets = [
            make_network(name, *sizes, x_heads)
            for name in (("xnet0", "xnet1") if options.split_xnets else ("xnet",))
        ]
        self._xnets = (xnets[0], xnets[-1])
        self._networks = [self._vnet, *xnets]
        self._scans = {way: self._ops.scan(partial(self._layer, way)) for way in (True, False)}
        self._moment_scan = self._ops.scan(self._layer_moments)

    def init(self, rng: np.random.Generator) -> Weights:
        count, separate = self._layout.steps, self._layout.separate
        weights = Weights({}, {})
        for network in self._networks:
            copies = [network.init(rng) for _ in range(count if separate else 1)]
            for target, parts in zip(weights, zip(*copies, strict=True), strict=True):
                for name, first in parts[0].items():
                    target[name] = np.stack([part[name] for part in parts]) if separate else first
        weights.buffers["mask"] = np.stack([self._mask(rng) for _ in range(count)])
        return self._layout.with_step_sizes(weights, log_xeps=count, log_veps=count)

    def _mask(self, rng: np.random.Generator) -> np.ndarray:
        """Flags [direction, *shape] of one half of the links."""
        links = (len(shape := self._lattice.shape), *shape)
        if not self._equivariant:
            return rng.permutation(math.prod(links)).reshape(links) % 2.0
        return np.stack([(along + rng.integers(2)) % 2.0 for along in np.indices(shape)])

    def parameter_count(self) -> int:
        copies = self._layout.steps if self._layout.separate else 1
        return copies * sum(network.parameter_count() for network in self._networks)

    def draw_dropout(self, noise: Noise, nchains: int) -> Arrays:
        masks = {}
        for network in self._networks:
            name = f"{network.name}.keep"
            if (kept := network.dropout(partial(noise.uniform, name, nchains))) is not None:
                masks[name] = self._ops.astype(kept, self._lattice.dtype)
        return masks

    def plan(self, weights: Arrays, forward: bool) -> Arrays:
        return weights

    def _split(self, weights: Arrays) -> tuple[Arrays, Arrays]:
        """The arrays that have a layer axis, and the others."""
        separate = self._layout.separate
        rows = {name: a for name, a in weights.items() if separate or name in _PER_LAYER}
        return rows, {name: a for name, a in weights.items() if name not in rows}

    def run(
        self, plan: Arrays, x: Array, v: Array, beta: Array, forward: bool, dropout: Arrays
    ) -> Proposal:
        ops, lattice, merged = self._ops, self._lattice, self._layout.merged
        rows, shared = self._split(plan)
        constants = shared | dropout | {"beta": beta}
        logdet = ops.asarray([0.0] * lattice.nchains(x), "float64")
        force = self._force(x, beta)
        traces = []
        if self._layout.traced:
            traces.append(
                {"energy": self._metropolis.hamiltonian(x, v, beta)[None], "logdet": logdet[None]}
            )
        for way in (True, False) if merged else (forward,):
            if not way:
                order = range(self._layout.steps - 1, -1, -1)
                rows = {name: ops.take(a, order) for name, a in rows.items()}
                v = -v if merged else v
            (x, v, force, logdet), trace = self._scans[way]((x, v, force, logdet), rows, constants)
            traces.append(trace)
        joined = {name: ops.concat([trace[name] for trace in traces]) for name in traces[0]}
        return Proposal(x, v, logdet, joined)

    def _force(self, x: Array, beta: Array) -> Array:
        return self._metropolis.action.impulse(x, self._ops.astype(beta, self._lattice.dtype))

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
        if self._layout.traced:
            trace = {
                "energy": self._metropolis.hamiltonian(x, v, weights["beta"]),
                "logdet": logdet,
            }
        return (x, v, force, logdet), trace

    def _heads(self, net: Network, weights: Arrays, features: Array, vector: Array) -> Arrays:
        keep = weights.get(f"{net.name}.keep")
        outputs = net.apply(weights, features, self._view.flatten(vector), keep)
        heads = {head: self._view.unflatten(output) for head, output in outputs.items()}
        if not self._equivariant or self._lattice.group.abelian:
            return heads
        # Only a multiple of the vector turns with it under a gauge transformation.
        alike = self._ops.zeros_like(vector)
        heads = {head: alike + self._ops.mean(a, 2)[:, :, None] for head, a in heads.items()}
        return heads | {"t": heads["t"] * vector}

    def _kick(
        self, weights: Arrays, x: Array, v: Array, force: Array, forward: bool
    ) -> tuple[Array, Array]:
        """The momenta after half a kick, and the logarithm of each one's scaling."""
        ops, eps = self._ops, self._ops.exp(weights["log_veps"])
        heads = self._heads(self._vnet, weights, self._view.features(x), force)
        exponent = eps / 2 * heads["s"]
        impulse = eps / 2 * (force * ops.exp(eps * heads["q"]) + heads["t"])
        if forward:
            return v * ops.exp(exponent) - impulse, exponent
        return (v + impulse) * ops.exp(-exponent), -exponent

    def _moving(self, weights: Arrays, half: int) -> Array:
        return self._view.link_mask(1 - weights["mask"] if half else weights["mask"])

    def _move(
        self, weights: Arrays, x: Array, v: Array, half: int, forward: bool
    ) -> tuple[Array, Array]:
        """The links after one `half` of them has moved, and the logarithm of their scaling."""
        ops, lattice, eps = self._ops, self._lattice, self._ops.exp(weights["log_xeps"])
        moving = self._moving(weights, half)
        heads = self._heads(self._xnets[half], weights, self._view.features(x, 1 - moving), v)
        shift = moving * eps * (v * ops.exp(eps * heads["q"]) + heads["t"])
        if not self._scale:
            return lattice.drift(x, shift if forward else -shift), 0.0
        exponent = moving * eps * heads["s"]
        if not forward:
            return self._scale(lattice.drift(x, -shift), -exponent)
        x, log_scale = self._scale(x, exponent)
        return lattice.drift(x, shift), log_scale

    def moments(self, weights: Arrays, x: Array, v: Array, beta: Array) -> Arrays:
        """Every layer takes them at the start of the trajectory, which is typical of the rest."""
        if not self._batch_norm:
            return {}
        _, found = self._moment_scan((x, v, self._force(x, beta)), *self._split(weights))
        if self._layout.separate:
            return found
        return {name: self._ops.mean(a, 0) for name, a in found.items()}

    def _layer_moments(self, carry: Carry, row: Arrays, shared: Arrays) -> tuple[Carry, Arrays]:
        weights, (x, v, force) = row | shared, carry
        found = self._vnet.moments(weights, self._view.features(x), self._view.flatten(force))
        for half, xnet in enumerate(self._networks[1:]):
            features = self._view.features(x, 1 - self._moving(weights, half))
            found |= xnet.moments(weights, features, self._view.flatten(v))
        return carry, found
