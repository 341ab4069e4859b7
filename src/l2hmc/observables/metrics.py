"""Observables, the flow, smearing and path products, for plain NumPy arrays."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from l2hmc.configs.dynamics import Flow, WilsonLoops
from l2hmc.configs.problems import validate_section
from l2hmc.configs.records import Charges, LatticeMetrics
from l2hmc.errors import ConfigError
from l2hmc.lattice.paths import parse_steps
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.lattice.su3.flow import flow_step, flow_times
from l2hmc.lattice.su3.smearing import USUAL_WEIGHTS, smeared
from l2hmc.lattice.u1.fields import U1Lattice
from l2hmc.observables.measurer import Measurer
from l2hmc.observables.standard import further_observables, su3_observables, u1_observables
from l2hmc.observables.wilson_loops import LoopSettings
from l2hmc.ops.numpy import NumpyOps
from l2hmc.storage.limits import available_cores

BYTES_A_NUMBER = 8 * 16  # measuring takes eight double-precision copies of the links
_PLAIN_LOOPS = LoopSettings()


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


def lattice_of(links: np.ndarray, threads: int | None = None) -> U1Lattice | SU3Lattice:
    """The lattice that these links [chain, ...] lie on, in float64."""
    shape, kind = links.shape, links.dtype.kind
    if links.size and len(shape) == 4 and shape[1] == 2 and kind in U1Lattice.link_dtype_kinds:
        return U1Lattice(NumpyOps(), shape[2:], "float64")
    if links.size and shape[1:2] + shape[6:] == (4, 3, 3) and kind in SU3Lattice.link_dtype_kinds:
        return SU3Lattice(NumpyOps(), shape[2:6], "float64", threads or available_cores())
    raise ConfigError(
        "links are real [chain, 2, T, X] for U(1), or complex [chain, 4, T, X, Y, Z, 3, 3] "
        f"for SU(3), not {links.dtype} {list(shape)}"
    )


def measurer_for(
    lattice: U1Lattice | SU3Lattice,
    flow: tuple[float, float],
    chosen: Collection[str] = (),
    loops: LoopSettings = _PLAIN_LOOPS,
) -> Measurer:
    """`flow` is its time and its step."""
    if isinstance(lattice, U1Lattice):
        usual = u1_observables(lattice)
    else:
        usual = su3_observables(lattice, flow_times(*flow), chosen)
    return Measurer([usual, *further_observables(lattice, chosen, loops)])


def measure_all(links: np.ndarray, flow_time: float, flow_step: float) -> dict[str, np.ndarray]:
    """Every standard observable of the group that the links belong to, in float64."""
    settings, lattice = checked_flow(flow_time, flow_step), lattice_of(links)
    return measurer_for(lattice, settings).measure(lattice.links_from_numpy(links))


def measure(x: ArrayLike, flow_time: float = 1.0, flow_step: float = 0.1) -> LatticeMetrics:
    """The observables of each chain, in float64. SU(3)'s `intQ` is taken after the Wilson flow."""
    found = measure_all(np.asarray(x), flow_time, flow_step)
    return LatticeMetrics(found["plaqs"], Charges(found["intQ"], found["sinQ"]), found["p4x4"])


def _packed_su3(x: ArrayLike, work: str) -> tuple[SU3Lattice, np.ndarray]:
    links = np.asarray(x)
    if not isinstance(lattice := lattice_of(links), SU3Lattice):
        raise ConfigError(f"{work} serves only SU(3) links")
    return lattice, lattice.links_from_numpy(links)


def flow(x: ArrayLike, time: float, step: float = 0.1) -> np.ndarray:
    """SU(3) links after the Wilson flow for this time, in equal steps of at most `step`."""
    lattice, links = _packed_su3(x, "the Wilson flow")
    for size in np.diff(flow_times(*checked_flow(time, step))):
        links = flow_step(lattice, links, size)
    return lattice.links_to_numpy(links)


def smear(
    x: ArrayLike, kind: str, steps: int = 1, weight: float | None = None, spatial: bool = False
) -> np.ndarray:
    """SU(3) links after "ape" or "stout" steps, whose `weight` is alpha (0.5) or rho (0.1).

    A `spatial` smearing neither changes nor reads the time links.
    """
    keys = checked_loops(3 if spatial else 4, smearing=kind, steps=steps, weight=weight)
    if not keys.smearing:
        raise ConfigError(f"smear(kind={kind!r}): use ape or stout")
    (lattice, links), weight = (
        _packed_su3(x, "smearing"),
        keys.weight or USUAL_WEIGHTS[keys.smearing],
    )
    return lattice.links_to_numpy(
        smeared(lattice, links, keys.smearing, keys.steps, weight, spatial)
    )


def wilson_loops(x: ArrayLike, **settings: Any) -> np.ndarray:
    """The mean planar loops [chain, R, T]. The `settings` are the keys of `wilson_loops`."""
    links, keys = np.asarray(x), checked_loops(**settings)
    lattice, loops = lattice_of(links), LoopSettings(**keys.to_dict())
    if misfit := keys.misfit(lattice.shape):
        raise ConfigError(misfit)
    if isinstance(lattice, U1Lattice) and keys.smearing:
        raise ConfigError("smearing serves only SU(3) links")
    (observable,) = further_observables(lattice, ["wilson_loops"], loops)
    found = observable.measure(lattice.links_from_numpy(links))
    return np.moveaxis(found["wilson_loops"], -1, 0)


def path_product(x: ArrayLike, path: str) -> np.ndarray:
    """The product of the links along steps such as "t x -t", from every site. It need not close.

    It is [chain, T, X, Y, Z, 3, 3] in SU(3), and the complex phase [chain, T, X] in U(1).
    """
    links, steps = np.asarray(x), parse_steps(path)
    is_u1 = isinstance(lattice_of(links), U1Lattice)
    if is_u1 and max(mu for mu, _ in steps) > 1:
        raise ConfigError(f"path={path}: U(1) has only the directions t and x")
    matrices = np.exp(1j * links)[..., None, None] if is_u1 else links
    # From the far end backwards, so that each step moves the product by one site.
    product = np.broadcast_to(np.eye(matrices.shape[-1]), matrices[:, 0].shape)
    for mu, sign in reversed(steps):
        if sign > 0:
            product = matrices[:, mu] @ np.roll(product, -1, mu + 1)
        else:
            product = np.roll(matrices[:, mu].conj().mT @ product, 1, mu + 1)
    return product[..., 0, 0] if is_u1 else product
