"""The public functions. Each returns arrays of the kind that it gets, and can be differentiated."""

import math
from typing import Any

import numpy as np

from l2hmc.configs.schema.dynamics import Flow, WilsonLoops
from l2hmc.configs.schema.problems import validate_section
from l2hmc.configs.scripts.records import Charges, LatticeMetrics
from l2hmc.errors import ConfigError
from l2hmc.groups import GROUPS, Group, names_of
from l2hmc.lattice.arguments import COMPLEX_TYPES, Links, is_number_type, plain_number
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import LoopAction, plaquette_action
from l2hmc.lattice.loops import mean_4x4_loop, mean_loop, path_products
from l2hmc.lattice.paths import parse_steps, refuse_other_directions
from l2hmc.lattice.smearing import smeared
from l2hmc.lattice.static_loops import LoopSettings, static_loops
from l2hmc.lattice.topology import energy_and_charge, plaquette_sums
from l2hmc.lattice.wilson_flow import flow_step, flow_times
from l2hmc.ops import Array
from l2hmc.ops.choice import located, ops_at
from l2hmc.ops.numpy import NumpyOps
from l2hmc.ops.scalars import ArrayArithmetic

BYTES_A_NUMBER = 8 * 16  # measuring takes eight double-precision copies of the links


def checked_flow(time: float, step: float) -> tuple[float, float]:
    flow = validate_section(Flow, "flow", {"time": time, "step": step, "every": 1})
    if flow.time == "scales":
        raise ConfigError("flow.time=scales needs an ensemble: give a number")
    return flow.time, flow.step


def checked_loops(dimensions: int = 3, /, **settings: Any) -> WilsonLoops:
    """Without a `smearing` they are unsmeared. With one, it acts in these `dimensions`."""
    given = {key: value for key, value in settings.items() if value is not None}
    keys = WilsonLoops(**{"smearing": None, **given, "off_axis": False})
    keys.refuse_roughening(dimensions)
    return keys


def _action(lattice: Lattice, c1: float) -> LoopAction:
    if (c1 := plain_number("c1", c1)) and lattice.group.abelian:
        raise ConfigError(f"c1={c1:g} needs links of {names_of(abelian=False)}")
    return plaquette_action(lattice, c1)


def action(x: Array, beta: float, c1: float = 0.0, *, boundary: str = "periodic") -> Array:
    """S of each chain. It is 0 for unit links."""
    links = Links(x, boundary=boundary)
    return links.number("beta", beta) * links.result(
        _action(links.lattice, c1).value(links.field())
    )


def force(x: Array, beta: float, c1: float = 0.0, *, boundary: str = "periodic") -> Array:
    """The gradient of `action(drift(x, v))` at v = 0, shaped like the momenta."""
    links = Links(x, boundary=boundary)
    found = _action(links.lattice, c1).impulse(links.field(), links.number("beta", beta))
    return links.lattice.packing.unpack_momenta(found)


def _charge(lattice: Lattice, x: Array) -> Array:
    if lattice.group.abelian:
        return plaquette_sums(lattice, x)[1] / math.tau
    return energy_and_charge(lattice, x)[1]


def charge(x: Array, *, boundary: str = "periodic") -> Array:
    """The clover charge of each chain, or `sinQ` in U(1)."""
    links = Links(x, boundary=boundary)
    return links.result(_charge(links.lattice, links.field()))


def drift(x: Array, v: Array) -> Array:
    """exp(v) x, for v shaped like the momenta."""
    lattice = (links := Links(x)).lattice
    axes = {"direction": (len(lattice.shape),), "*latvolume": lattice.shape}
    v = links.beside("v", v, axes | {"N^2 - 1": lattice.group.momentum_shape}, is_complex=False)
    return links.public(lattice.drift(links.field(), lattice.packing.pack(v)))


def gauge_transform(x: Array, g: Array) -> Array:
    """g(n) x(n, mu) g(n + mu)^-1, for g [chain, *latvolume, N, N], or angles in U(1)."""
    lattice = (links := Links(x)).lattice
    axes = {"*latvolume": lattice.shape, "N, N": lattice.group.link_shape}
    g = lattice.packing.pack_links(links.beside("g", g, axes, not lattice.group.abelian)[:, None])
    return links.public(lattice.gauge_transform(links.field(), g))


def _group_of_matrices(shape: tuple[int, ...], name: str | None) -> Group:
    """Three or four axes are those of a field of U(1), unless its sides would be 2 or 3."""
    fitting = [g for g in GROUPS.values() if not g.abelian and shape[-2:] == g.link_shape]
    abelian = [group for group in GROUPS.values() if group.abelian]
    if name is not None:
        fitting = [group for group in abelian + fitting if group.name == name.upper()]
    elif len(shape) in (3, 4) and not (fitting and shape[-1] < 4):
        fitting = abelian
    if not fitting:
        raise ConfigError(
            f"m is {list(shape)}, and must be matrices [..., N, N] of "
            f"{name or names_of(abelian=False)}, or phases [chain, T, X] of U(1)"
        )
    return fitting[0]


def to_algebra(m: Array, group: str | None = None) -> Array:
    """The components [..., N^2 - 1] of the traceless anti-Hermitian part of matrices [..., N, N].

    In U(1) it is the imaginary part of phases, or the sine of angles.
    """
    m, home = located(m)
    ops, shape = ops_at(home), tuple(m.shape)
    own, dtype = _group_of_matrices(shape, group), ops.dtype_name(m)
    if not is_number_type(dtype, with_complex=True):
        raise ConfigError(f"m is {dtype}, and must hold numbers in single or double precision")
    is_real = dtype not in COMPLEX_TYPES.values()
    if own.abelian:
        return ops.sin(m) if is_real else ops.as_real(m)[..., 1]
    m = ops.astype(m, COMPLEX_TYPES.get(dtype, "complex128")) if is_real else m
    scalars = ops.unstack(ops.reshape(ops.as_real(m), (*shape[:-2], -1)), -1)
    return ops.stack(own.algebra_part(ArrayArithmetic(ops), scalars), -1)


def _flowed(lattice: Lattice, x: Array, time: float, step: float, keep_stages: bool) -> Array:
    for size in np.diff(flow_times(time, step)):
        x = flow_step(lattice, x, size, keep_stages)
    return x


def measure(
    x: Array, flow_time: float = 1.0, flow_step: float = 0.1, *, boundary: str = "periodic"
) -> LatticeMetrics:
    """The observables of each chain. A clover `intQ` is taken after the Wilson flow."""
    settings, links = checked_flow(flow_time, flow_step), Links(x, boundary=boundary)
    lattice, x = links.lattice, links.field()
    if lattice.group.abelian:
        rounded = lattice.ops.floor(plaquette_sums(lattice, x)[0] + 0.5)
    else:
        flowed = _flowed(lattice, lattice.ops.stop_gradient(x), *settings, keep_stages=False)
        rounded = lattice.ops.floor(_charge(lattice, flowed) + 0.5)
    return LatticeMetrics(
        links.result(mean_loop(lattice, x, lattice.plaquettes)),
        Charges(links.result(rounded), links.result(_charge(lattice, x))),
        links.result(mean_4x4_loop(lattice, x)),
    )


def flow(x: Array, time: float, step: float = 0.1, *, boundary: str = "periodic") -> Array:
    """The links after the Wilson flow for this time, in equal steps of at most `step`."""
    lattice = (links := Links(x, boundary=boundary)).lattice
    is_tensor = not isinstance(lattice.ops, NumpyOps)
    flowed = _flowed(lattice, links.field(), *checked_flow(time, step), keep_stages=is_tensor)
    return links.public(flowed)


def _smeared_dimensions(lattice: Lattice, spatial: bool) -> int:
    if (dimensions := len(lattice.shape) - spatial) < 2:
        raise ConfigError(
            f"{lattice.group.title} has one spatial direction, and so no spatial smearing"
        )
    if lattice.is_open and not spatial:
        raise ConfigError("these links are open in time: use spatial=True, or the flow")
    return dimensions


def smear(
    x: Array, kind: str, steps: int = 1, weight: float | None = None, spatial: bool = False
) -> Array:
    """The links after "ape" or "stout" steps, whose `weight` is alpha (0.5) or rho (0.1).

    A `spatial` smearing neither changes nor reads the time links.
    """
    lattice = (links := Links(x)).lattice
    weight = None if weight is None else plain_number("weight", weight)
    dimensions = _smeared_dimensions(lattice, spatial)
    keys = checked_loops(dimensions, smearing=kind, steps=steps, weight=weight)
    if not keys.smearing:
        raise ConfigError(f"smear(kind={kind!r}): use ape or stout")
    found = smeared(lattice, links.field(), keys.smearing, keys.steps, keys.weight, spatial)
    return links.public(found)


def wilson_loops(x: Array, *, boundary: str = "periodic", **settings: Any) -> Array:
    """The mean planar loops [chain, R, T]. The `settings` are the keys of `wilson_loops`."""
    keys, lattice = checked_loops(**settings), (links := Links(x, boundary=boundary)).lattice
    if misfit := keys.misfit(lattice.shape):
        raise ConfigError(misfit)
    if keys.smearing:
        _smeared_dimensions(lattice, spatial=True)
    loops = static_loops(lattice, links.field(), LoopSettings(**keys.to_dict()))[0]
    return links.result(lattice.ops.permute_dims(loops, (2, 0, 1)))


def path_product(x: Array, path: str) -> Array:
    """The product of the links along steps such as "t x -t", from every site. It need not close.

    It is a matrix for each chain and site, or in U(1) a complex phase.
    """
    steps, lattice = parse_steps(path), (links := Links(x)).lattice
    refuse_other_directions(path, steps, lattice.group)
    return lattice.packing.unpack_matrices(
        lattice.matrices(path_products(lattice, links.field(), steps))
    )[:, 0]
