"""HMC on the variables z of x = f(z), whose action is S(f(z)) - log |det df/dz|.

It is exact for any bijection f (Luescher, arXiv:0907.5491; Foreman et al., arXiv:2112.01586).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from l2hmc.errors import ConfigError
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.lattice.terms import CostlyTerm, Term
from l2hmc.ops import Array, Arrays, to_host
from l2hmc.ops.protocol import Spec
from l2hmc.samplers.flow.variables import Variables, largest_difference
from l2hmc.samplers.hmc.levels import Level
from l2hmc.samplers.hmc.transition import Hmc
from l2hmc.samplers.metropolis import accept
from l2hmc.samplers.protocol import State, Statistics

INVERSE_TOLERANCES = {"float32": 1e-3, "float64": 1e-6}


class Image(NamedTuple):
    z: Array
    x: Array
    logdet: Array


class FixedFlow:
    """The flow with fixed weights, for arrays of the lattice's `host`."""

    def __init__(self, variables: Variables) -> None:
        self._variables, self._lattice = variables, variables.lattice
        self.host = variables.lattice.host
        self.weights: Arrays = {}
        self._terms: Sequence[Term] = ()  # those whose force is being computed
        self._functions: list[Callable] = [variables.forward, variables.inverse, self._force]
        if self.host is not self._lattice:
            self._functions = list(map(self._lattice.ops.compile, self._functions))

    def _call(self, number: int, field: Array, *more: bool) -> Sequence[Array]:
        ops, is_apart = self._lattice.ops, self.host is not self._lattice
        found = self._functions[number](
            self.weights, ops.adopt(field) if is_apart else field, *more
        )
        results = found if isinstance(found, tuple) else [found]
        return list(map(ops.to_numpy if is_apart else ops.stop_gradient, results))

    def image(self, z: Array) -> Image:
        x, logdet = self._call(0, z)
        return Image(z, self.host.project(x), logdet)

    def inverse(self, x: Array) -> Array:
        return self.host.project(self._call(1, x)[0])

    def force(self, terms: Sequence[Term], z: Array, with_jacobian: bool) -> Array:
        """The gradient in z of the sum of the terms at f(z), and perhaps of -log |det|."""
        self._terms = terms
        return self._call(2, z, with_jacobian)[0]

    def _force_at(self, inputs: Sequence[Array]) -> list[Array]:
        first, *rest = (term.force(inputs[0]) for term in self._terms)
        return [sum(rest, first)]

    def _force(self, weights: Arrays, z: Array, with_jacobian: bool) -> Array:
        lattice, ops = self._lattice, self._lattice.ops
        spec = Spec((*z.shape[:2], lattice.group.algebra_width, z.shape[3]), lattice.dtype)

        def linearised(z: Array) -> tuple[Array, None]:
            x, logdet = self._variables.forward(weights, z)
            fixed = [ops.stop_gradient(x)]
            on_host = self.host is not lattice
            (force,) = (
                ops.call_host(self._force_at, fixed, [spec]) if on_host else self._force_at(fixed)
            )
            change = lattice.dot(force, lattice.displacement(fixed[0], x))
            return change - logdet if with_jacobian else change, None

        return lattice.force_of(linearised, z)[0]


class _Transformed(CostlyTerm):
    """The terms of one level as a function of z. The innermost level also has the Jacobian."""

    def __init__(self, hmc: "FlowHmc", terms: Sequence[Term], is_innermost: bool) -> None:
        self._hmc, self._terms, self._is_innermost = hmc, terms, is_innermost

    def value(self, z: Array) -> Array:
        _, x, logdet = self._hmc.image(z)
        return sum(term.value(x) for term in self._terms) - self._is_innermost * logdet

    def _force(self, z: Array) -> Array:
        return self._hmc.flow.force(self._terms, z, self._is_innermost)

    def work(self) -> float:
        """The flow's own share cannot be counted."""
        return sum(term.work() for term in self._terms)


class FlowHmc(Hmc):
    """The trajectories of a `plain` HMC, in z. Only its `step` takes and returns links x."""

    name = "HMC through the flow"

    def __init__(self, plain: Hmc, flow: FixedFlow) -> None:
        self._plain, self.flow, self._weights = plain, flow, flow.weights
        self._lattice: Lattice = flow.host
        self.statistics, self.force_evals = plain.statistics, plain.force_evals
        self._images: list[Image] = []  # of the start of the trajectory, and of the latest z
        self._carried = (lambda: None, {})

    def image(self, z: Array) -> Image:
        if not (found := [image for image in self._images if image.z is z]):
            self._images[1:] = found = [self.flow.image(z)]
        return found[0]

    def _transformed(self, level: Level) -> Level:
        term = _Transformed(self, level.terms, is_innermost=not level.inner)
        return level._replace(terms=[term], inner=level.inner and self._transformed(level.inner))

    def _drawn(self, z: Array, beta: float, noise: Noise) -> tuple[Level, float]:
        self.flow.weights, self._images = self._weights, []
        level, length = self._plain._drawn(self.image(z).x, beta, noise)
        return self._transformed(level), length

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice, self.flow.weights = self._lattice, self._weights
        z = self.flow.inverse(state.x)
        end, dH, _, _ = self.attempt(z, beta, noise)
        miss = largest_difference(lattice, self.image(z).x, state.x)
        if not miss <= INVERSE_TOLERANCES[lattice.dtype]:
            raise ConfigError(
                f"the transformation's inverse is wrong on the links of this draw, by {miss:.2g}"
            )
        x, images, self._images = self.image(end.x).x, self._images, []
        proposal = end._replace(x=x, logdet=images[-1].logdet - images[0].logdet)
        with np.errstate(invalid="ignore"):
            x, record = accept(
                lattice, state.x, proposal, dH, noise.uniform("accept", lattice.nchains(x))
            )
        return state._replace(x=x), to_host(lattice.ops, record) | self._plain.diagnostics()
