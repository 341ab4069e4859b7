"""The quantities that have a continuum limit: their dimensions, correlations and ratios."""

import ast
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from l2hmc.analysis.derived import Linear, joined
from l2hmc.analysis.estimate import Estimate, estimate
from l2hmc.errors import ConfigError

# The ratios that a summary has.
RATIOS = {
    "sqrt_sigma_t0": "sqrt(string_tension * t0)",
    "r0_over_sqrt_t0": "r0 / sqrt(t0)",
    "w0_over_sqrt_t0": "w0 / sqrt(t0)",
    "r0_sqrt_sigma": "r0 * sqrt(string_tension)",
    "glueball_mass_sqrt_t0": "glueball_mass * sqrt(t0)",
    "pion_mass_sqrt_t0": "pion_mass * sqrt(t0)",
}
# Each is measured as a^dimension times its value.
DIMENSIONS = {
    **dict.fromkeys(("t0", "t0_plaq"), -2),
    **dict.fromkeys(("w0", "w0_plaq", "r0"), -1),
    **dict.fromkeys(("sqrt_string_tension", "glueball_mass", "pion_mass", "pcac_mass"), 1),
    "string_tension": 2,
    **dict.fromkeys(("chi_top", "chi_top_improved", "chi_top_rounded", "chi_top_slices"), 4),
    **dict.fromkeys(("chi_top_t0_squared", *RATIOS), 0),
}
_MOST_CHARACTERS, _LARGEST_POWER = 200, 100


class Product(NamedTuple):
    """A number times powers of some of the `DIMENSIONS`."""

    factor: float
    powers: dict[str, float]

    @property
    def dimension(self) -> float:
        return round(sum(DIMENSIONS[name] * power for name, power in self.powers.items()), 9)

    def times(self, other: "Product") -> "Product":
        names = {**self.powers, **other.powers}
        powers = {name: self.powers.get(name, 0) + other.powers.get(name, 0) for name in names}
        return Product(self.factor * other.factor, {n: a for n, a in powers.items() if a})

    def to_the(self, power: float) -> "Product":
        powers = {name: power * own for name, own in self.powers.items() if power}
        return Product(math.pow(self.factor, power), powers)

    def of(self, values: Mapping[str, float]) -> float:
        """It is NaN where a root or a quotient does not exist."""
        with np.errstate(all="ignore"):
            parts = [np.float64(values[name]) ** power for name, power in self.powers.items()]
            return float(self.factor * np.prod(parts))


def _product_of(node: ast.expr) -> Product:
    match node:
        case ast.Name(name) if name in DIMENSIONS:
            return Product(1.0, {name: 1.0})
        case ast.Name(name):
            raise ValueError(f"{name} has no continuum limit here. Use {', '.join(DIMENSIONS)}")
        case ast.Constant(int() | float() as number):
            return Product(float(number), {})
        case ast.UnaryOp(ast.USub(), inner):
            return Product(-1.0, {}).times(_product_of(inner))
        case ast.BinOp(left, ast.Mult() | ast.Div() as operation, right):
            power = 1 if isinstance(operation, ast.Mult) else -1
            return _product_of(left).times(_product_of(right).to_the(power))
        case ast.BinOp(left, ast.Pow(), right) if not (exponent := _product_of(right)).powers:
            return _product_of(left).to_the(exponent.factor)
        case ast.Call(ast.Name("sqrt"), [inner], []):
            return _product_of(inner).to_the(0.5)
    raise SyntaxError


def parse_product(text: str) -> Product:
    """Reads a product of powers, such as `chi_top*t0^2` or `r0/sqrt(t0)`."""
    try:
        if len(text) > _MOST_CHARACTERS:
            raise SyntaxError
        found = _product_of(ast.parse(text.strip().lower().replace("^", "**"), mode="eval").body)
        in_range = all(abs(power) <= _LARGEST_POWER for power in found.powers.values())
        if not (found.powers and in_range and found.factor and math.isfinite(found.factor)):
            raise SyntaxError
    except (SyntaxError, ArithmeticError):
        raise ConfigError(f"{text}: write a product of powers, such as chi_top*t0^2") from None
    except ValueError as error:
        raise ConfigError(f"{text}: {error}") from None
    return found


class Scales:
    """Collects the estimates of one sampler that have a dimension, with their correlations."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._parts: list[Linear] = []
        self._spacings: list[int] = []

    def add(self, names: Sequence[str], found: Linear, every: int = 1) -> dict[str, Any]:
        """Returns their estimates. `found` is a vector, from every Nth draw."""
        estimates = dict(zip(names, found.estimates(), strict=True))
        if known := [n for n, name in enumerate(names) if estimates[name] and name in DIMENSIONS]:
            self._names += [names[n] for n in known]
            self._parts.append(found.part(known))
            self._spacings.append(every)
        return estimates

    def figures(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        """The `RATIOS` and the `correlations` of those that the sampler's entry still has."""
        kept = [n for n, name in enumerate(self._names) if isinstance(entry.get(name), dict)]
        if len(kept) < 2:
            return {}
        whole, names = (
            joined(self._parts, self._spacings).part(kept),
            [self._names[n] for n in kept],
        )
        products = {name: Product(1.0, {name: 1.0}) for name in names}
        ratios = {name: parse_product(text) for name, text in RATIOS.items()}
        ratios = {name: own for name, own in ratios.items() if own.powers.keys() <= {*names}}
        products |= ratios
        whole = whole.mapped(
            lambda *values: [
                own.of(dict(zip(names, values, strict=True))) for own in products.values()
            ]
        )
        found = {n: a for n, a in zip(products, whole.estimates(), strict=True) if a}
        if not found:
            return {}
        covariance = whole.part([[*products].index(name) for name in found]).covariance()
        matrix = np.nan_to_num(covariance / np.outer(*[np.sqrt(covariance.diagonal())] * 2))
        correlations = {"names": [*found], "matrix": matrix.round(9).tolist()}
        return {name: found.get(name) for name in ratios} | {"correlations": correlations}


def product_estimate(product: Product, entry: Mapping[str, Any]) -> Estimate | None:
    """From a sampler's entry in the summary."""
    found = {name: entry.get(name) for name in product.powers}
    known = {name: own for name, own in found.items() if isinstance(own, dict) and own["mean"]}
    if len(known) < len(found):
        return None
    value = product.of({name: own["mean"] for name, own in known.items()})
    shares = np.array([product.powers[n] * own["error"] / own["mean"] for n, own in known.items()])
    stored, matrix = entry.get("correlations", {"names": []}), np.eye(len(known))
    if {*known} <= {*stored["names"]}:
        places = list(map(stored["names"].index, known))
        matrix = np.array(stored["matrix"])[np.ix_(places, places)]
    return estimate(value, abs(value) * math.sqrt(max(shares @ matrix @ shares, 0)))
