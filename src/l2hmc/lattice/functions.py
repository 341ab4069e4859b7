"""The public functions: observables, the flow, smearing and path products of NumPy links."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.configs.schema.dynamics import Flow, WilsonLoops
from l2hmc.configs.schema.problems import validate_section
from l2hmc.configs.scripts.records import Charges, LatticeMetrics
from l2hmc.errors import ConfigError
from l2hmc.groups import group_of, names_of
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loops import LoopSettings, mean_4x4_loop, mean_loop, planar_loops
from l2hmc.lattice.paths import DIRECTIONS, parse_steps
from l2hmc.lattice.smearing import smeared
from l2hmc.lattice.topology import energy_and_charge, plaquette_sums
from l2hmc.lattice.wilson_flow import flow_step, flow_times
from l2hmc.ops import Array
from l2hmc.ops.numpy import NumpyOps
from l2hmc.storage.limits import available_cores

BYTES_A_NUMBER = 8 * 16  # measuring takes eight double-precision copies of the links


def checked_flow(time: float, step: float) -> tuple[float, float]:
    flow = validate_section(Flow, "flow", {"time": time, "step": step, "every": 1})
    if flow.time == "scales":
        raise ConfigError("flow.time=scales needs an ensemble: give a number")
    return flow.time, flow.step


def checked_loops(dimensions: int = 3, /, **settings: Any) -> WilsonLoops:
    """Without a `smearing` they are unsmeared. With one, it acts in these `dimensions`."""
    given = {key: value for key, value in settings.items() if value is not None}
    keys = WilsonLoops(**{"smearing": None, **given})
    keys.refuse_roughening(dimensions)
    return keys


def lattice_of(links: np.ndarray, threads: int | None = None) -> Lattice:
    """The lattice that these links [chain, ...] lie on, in float64."""
    group = group_of(links.shape[1:])
    if not (group and links.size and links.dtype.kind in group.link_dtype_kinds):
        raise ConfigError(
            "links are real [chain, 2, T, X] for U(1), or complex [chain, 4, T, X, Y, Z, N, N] for "
            f"{names_of(abelian=False)}, not {links.dtype} {list(links.shape)}"
        )
    shape = links.shape[2:][: group.dimensions]
    return Lattice(NumpyOps(), group, shape, threads=threads or available_cores())


def _packed(x: ArrayLike) -> tuple[Lattice, Array]:
    lattice = lattice_of(links := np.asarray(x))
    return lattice, lattice.links_from_numpy(links)


def _flowed(lattice: Lattice, links: Array, time: float, step: float) -> Array:
    for size in np.diff(flow_times(time, step)):
        links = flow_step(lattice, links, size)
    return links


def measure(x: ArrayLike, flow_time: float = 1.0, flow_step: float = 0.1) -> LatticeMetrics:
    """The observables of each chain, in float64. A clover `intQ` is taken after the Wilson flow."""
    settings, (lattice, links) = checked_flow(flow_time, flow_step), _packed(x)
    if lattice.group.abelian:
        turns, sines, _ = plaquette_sums(lattice, links)
        charges = Charges(turns, sines / math.tau)
    else:
        flowed = energy_and_charge(lattice, _flowed(lattice, links, *settings))[1]
        charges = Charges(np.floor(flowed + 0.5), energy_and_charge(lattice, links)[1])
    return LatticeMetrics(
        mean_loop(lattice, links, lattice.plaquettes), charges, mean_4x4_loop(lattice, links)
    )


def flow(x: ArrayLike, time: float, step: float = 0.1) -> np.ndarray:
    """The links after the Wilson flow for this time, in equal steps of at most `step`."""
    lattice, links = _packed(x)
    return lattice.links_to_numpy(_flowed(lattice, links, *checked_flow(time, step)))


def _smeared_dimensions(lattice: Lattice, spatial: bool) -> int:
    if (dimensions := len(lattice.shape) - spatial) < 2:
        raise ConfigError(
            f"{lattice.group.title} has one spatial direction, and so no spatial smearing"
        )
    return dimensions


def smear(
    x: ArrayLike, kind: str, steps: int = 1, weight: float | None = None, spatial: bool = False
) -> np.ndarray:
    """The links after "ape" or "stout" steps, whose `weight` is alpha (0.5) or rho (0.1).

    A `spatial` smearing neither changes nor reads the time links.
    """
    lattice, links = _packed(x)
    keys = checked_loops(
        _smeared_dimensions(lattice, spatial), smearing=kind, steps=steps, weight=weight
    )
    if not keys.smearing:
        raise ConfigError(f"smear(kind={kind!r}): use ape or stout")
    return lattice.links_to_numpy(
        smeared(lattice, links, keys.smearing, keys.steps, keys.weight, spatial)
    )


def wilson_loops(x: ArrayLike, **settings: Any) -> np.ndarray:
    """The mean planar loops [chain, R, T]. The `settings` are the keys of `wilson_loops`."""
    keys, (lattice, links) = checked_loops(**settings), _packed(x)
    if misfit := keys.misfit(lattice.shape):
        raise ConfigError(misfit)
    if keys.smearing:
        _smeared_dimensions(lattice, spatial=True)
    return np.moveaxis(planar_loops(lattice, links, LoopSettings(**keys.to_dict())), -1, 0)


def path_product(x: ArrayLike, path: str) -> np.ndarray:
    """The product of the links along steps such as "t x -t", from every site. It need not close.

    It is a matrix for each chain and site, or in U(1) a complex phase.
    """
    links, steps = np.asarray(x), parse_steps(path)
    group = lattice_of(links).group
    if max(mu for mu, _ in steps) >= group.dimensions:
        directions = " and ".join(DIRECTIONS[: group.dimensions])
        raise ConfigError(f"path={path}: {group.title} has only the directions {directions}")
    # From the far end backwards, so that each step moves the product by one site.
    matrices = group.matrices(links)
    product = np.broadcast_to(np.eye(group.colours), matrices[:, 0].shape)
    for mu, sign in reversed(steps):
        if sign > 0:
            product = matrices[:, mu] @ np.roll(product, -1, mu + 1)
        else:
            product = np.roll(matrices[:, mu].conj().mT @ product, 1, mu + 1)
    return product.reshape(links[:, 0].shape)
