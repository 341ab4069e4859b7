"""exp(iQ) of a traceless Hermitian N x N matrix Q, as a polynomial of degree N - 1 in Q.

By the Cayley-Hamilton theorem, Q^N is a sum of lower powers. So the Taylor series can be summed,
and then squared, on the N coefficients alone (M. Luescher, hep-lat/0409106).
"""

import math
from collections.abc import Sequence

from l2hmc.ops.matrices import Complex, dot
from l2hmc.ops.scalars import Arithmetic, Scalar

# Together these reach rounding accuracy for eigenvalues up to the limit.
_TAYLOR_DEGREE = 27
_SQUARINGS = 2
_EIGENVALUE_LIMIT = 12.0

# The functions here take Q times this factor.
SHRINKING = 0.5**_SQUARINGS


def within_range(arithmetic: Arithmetic, squares: Scalar, size: int) -> Scalar:
    """`squares` = tr Q^2, or NaN if it allows an eigenvalue beyond the limit."""
    most = (SHRINKING * _EIGENVALUE_LIMIT) ** 2 * size / (size - 1)
    return arithmetic.if_less(most, squares, math.nan, squares)


def lower_powers(traces: Sequence[Scalar]) -> list[Scalar]:
    """The c of Q^N = sum_k c[k] Q^k, from tr Q^2, ..., tr Q^N, by Newton's identities."""
    sums, found = [0.0, *traces], list[Scalar]()  # found[j - 1] is c[N - j]
    for j in range(1, len(sums) + 1):
        earlier = sum(c * sums[j - 2 - i] for i, c in enumerate(found))
        found.append((sums[j - 1] - earlier) * (1 / j))
    return found[::-1]


def coefficients(lower: Sequence[Scalar]) -> list[Complex]:
    """The f of exp(iQ / SHRINKING) = sum_k f[k] Q^k, from the `lower_powers` of Q."""
    size = len(lower)

    def reduced(polynomial: list[Complex]) -> list[Complex]:
        while len(polynomial) > size:
            top, first = polynomial.pop(), len(polynomial) - size
            for k, c in enumerate(lower[:-1], first):  # the last is tr Q = 0
                polynomial[k] = polynomial[k].plus(top.scaled(c))
        return polynomial

    f: list[Complex] = []
    for power in range(_TAYLOR_DEGREE, -1, -1):
        term = (1, 1j, -1, -1j)[power % 4] / math.factorial(power)
        f = reduced([Complex(term.real, term.imag), *f])
    for _ in range(_SQUARINGS):
        twice, square = [z.plus(z) for z in f], []
        for power in range(2 * size - 1):
            low = range(max(power - size + 1, 0), power // 2 + 1)
            left = [f[k] if 2 * k == power else twice[k] for k in low]
            square.append(dot(left, [f[power - k] for k in low]))
        f = reduced(square)
    return f
