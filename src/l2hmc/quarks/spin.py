"""Gamma matrices in the chiral basis, and their action on the scalars of a spinor.

gamma_mu = [[0, e_mu], [e_mu^+, 0]] and gamma_5 = diag(1, -1). In four dimensions
e = (1, -i sigma_k), and in two e = (1, -i). A spinor is [spin, colour, real or imaginary part].
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from l2hmc.groups import Group
from l2hmc.ops.matrices import Complex, entries
from l2hmc.ops.scalars import Scalars

Spinor = Sequence[Sequence[Complex]]  # [spin][colour], or one chirality of that

_PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


def spins(group: Group) -> int:
    return 2 ** (group.dimensions // 2)


def spinor_width(group: Group) -> int:
    return 2 * spins(group) * group.colours


@cache
def gamma_blocks(dimensions: int) -> np.ndarray:
    """The e_mu."""
    spatial = _PAULI if dimensions > 2 else np.ones((1, 1, 1))
    return np.array([np.eye(spatial.shape[-1]), *(-1j * spatial)])


@cache
def sigma_blocks(dimensions: int) -> np.ndarray:
    """The two diagonal blocks of i gamma_mu gamma_nu: [chirality, plane mu < nu, spin, spin]."""
    planes = list(combinations(gamma_blocks(dimensions), 2))
    return 1j * np.array([[a @ b.conj().T for a, b in planes], [a.conj().T @ b for a, b in planes]])


def turned(z: Complex, phase: complex) -> Complex:
    """z times 1, i, -1 or -i, which needs no multiplication."""
    z = Complex(-z.im, z.re) if phase.imag else z
    return z if phase.real + phase.imag > 0 else z.negated()


def on_spins(matrix: np.ndarray, half: Spinor) -> Spinor:
    """The product with a matrix that has one phase in each row."""
    return [[turned(z, matrix[i, j]) for z in half[j]] for i, j in np.argwhere(matrix)]


def added(a: Spinor, b: Spinor) -> Spinor:
    return [[x.plus(y) for x, y in zip(*rows, strict=True)] for rows in zip(a, b, strict=True)]


def chiralities(group: Group, spinor: Scalars) -> tuple[Spinor, Spinor]:
    rows = entries(spinor, group.colours)
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]


def projected(group: Group, e: np.ndarray, spinor: Scalars) -> Spinor:
    """The upper half h of (1 + [[0, e], [e^+, 0]]) psi. The lower half is e^+ h."""
    upper, lower = chiralities(group, spinor)
    return added(upper, on_spins(e, lower))
