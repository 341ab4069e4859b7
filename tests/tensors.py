"""One way to make and to differentiate the tensors of either framework."""

import numpy as np

from l2hmc import lattice
from l2hmc.ops.choice import Home, ops_at


def ops_of(framework):
    return ops_at(Home({"pytorch": "PyTorch", "tensorflow": "TensorFlow"}[framework]))


def tensor(ops, a):
    return ops.asarray(a, a.dtype.name)


def projection(ops, result, seed=5):
    """One real number that depends on every entry of a result."""
    parts = ops.as_real(result) if "complex" in ops.dtype_name(result) else result
    weights = np.random.default_rng(seed).normal(size=tuple(parts.shape))
    return ops.sum(parts * ops.asarray(weights, ops.dtype_name(parts)))


def slopes(ops, function, x, v):
    """The derivative of a number along exp(t v) x at t = 0: the framework's, and by differences."""
    x, v = tensor(ops, x), tensor(ops, v)

    def at(t):
        return function(lattice.drift(x, t * v)), None

    found = ops.gradient(at, ops.asarray(0.0, "float64"))[0]
    ahead, behind = (ops.to_numpy(at(t)[0]) for t in (1e-5, -1e-5))
    return ops.to_numpy(found), (ahead - behind) / 2e-5


def squared_force(ops, function, v):
    """A number whose derivative needs the second one of the function."""

    def square(x):
        def at(w):
            return function(lattice.drift(x, w)), None

        force = ops.gradient(at, tensor(ops, 0 * v), nested=True)[0]
        return ops.sum(force * force)

    return square
