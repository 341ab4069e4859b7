"""The Dirac operator as its formula is written, in NumPy."""

from itertools import combinations

import numpy as np

from l2hmc.quarks.spin import gamma_blocks


def gammas(dimensions):
    e = gamma_blocks(dimensions)
    return [np.block([[0 * a, a], [a.conj().T, 0 * a]]) for a in e]


def reference(group, x, psi, kappa, csw=0.0, sign=-1):
    """For one chain's links, and spinors [..., *shape, spin, colour]."""
    links, d = group.matrices(x), group.dimensions
    g, one = gammas(d), np.eye(psi.shape[-2])

    def at(field, mu, step):
        return np.roll(field, -step, mu - d - 2)

    result = psi.astype(complex)
    for mu in range(d):
        hop = links[mu].copy()
        if mu == 0:
            hop[-1] *= sign
        result -= kappa * (one - g[mu]) @ at(psi, mu, 1) @ hop.mT
        result -= kappa * (one + g[mu]) @ at(psi @ hop.conj(), mu, -1)
    for nu, mu in combinations(range(d), 2):
        leaves, steps = 0, [(mu, 1), (nu, 1), (mu, -1), (nu, -1)]
        for first in range(4):
            leaf = np.broadcast_to(np.eye(group.colours), links[0].shape)
            for axis, step in reversed(steps[first:] + steps[:first]):
                if step > 0:
                    leaf = links[axis] @ at(leaf, axis, 1)
                else:
                    leaf = at(links[axis].conj().mT @ leaf, axis, -1)
            leaves = leaves + leaf
        result -= kappa * csw * g[mu] @ g[nu] @ psi @ (leaves - leaves.conj().mT).mT / 8
    return result


def dense(group, x, kappa, csw=0.0):
    shape = (*x.shape[1:][: group.dimensions], 2 ** (group.dimensions // 2), group.colours)
    size = np.prod(shape)
    return reference(group, x, np.eye(size).reshape(size, *shape), kappa, csw).reshape(size, -1).T


def random_fields(group, shape, chains=2, seed=0):
    rng = np.random.default_rng(seed)
    spinor = (chains, *shape, 2 ** (group.dimensions // 2), group.colours)
    x = group.haar(rng, (chains, len(shape), *shape))
    return x, rng.normal(size=spinor) + 1j * rng.normal(size=spinor)
