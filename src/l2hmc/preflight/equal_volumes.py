"""Lattices of one physical size at several couplings, for a continuum limit."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from l2hmc.build.flow_pilot import scale_times
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.validate import replace
from l2hmc.errors import ConfigError
from l2hmc.observables.flow_scales import longest_flow
from l2hmc.storage.limits import available_cores

_LARGEST_SIDE = 32


def _measured_spacing(config: Config) -> float:
    if config.group.abelian:
        raise ConfigError("betas needs Wilson's action without quarks in U(1), and a beta above 0")
    # The lattice may be smaller than the one that this beta needs.
    roomy = replace(config, {"dynamics.latvolume": [_LARGEST_SIDE] * config.dynamics.dim})
    times = scale_times(roomy, config.threads or available_cores())
    if max(times) >= longest_flow([_LARGEST_SIDE]):
        raise ConfigError(f"at beta={config.beta:g} the scales need more than {_LARGEST_SIDE}^4")
    return 1 / math.sqrt(np.mean(times))


def equal_volume_lines(config: Config, betas: Sequence[float]) -> Iterator[str]:
    """The first beta has the config's own lattice, and the others the nearest even extents."""
    spacings = [config.is_wilson * (config.group.known_spacing(beta) or 0.0) for beta in betas]
    source = "the known lattice spacing of Wilson's action"
    if not all(spacings):
        spacings = [_measured_spacing(replace(config, {"beta": beta})) for beta in betas]
        source = "the flow of a few fields, which gives the spacing to about 5%"
    yield f"Lattices of equal size, from {source}:"
    sizes = np.multiply(config.dynamics.latvolume, spacings[0])
    for number, (beta, spacing) in enumerate(zip(betas, spacings, strict=True)):
        extents = 2 * np.maximum(np.round(sizes / spacing / 2), 1) if number else sizes / spacing
        words = f"beta={beta:g} dynamics.latvolume={'x'.join(f'{n:.0f}' for n in extents)}"
        yield f"  {words}  (its side is {extents[-1] * spacing / sizes[-1]:.2f} of the first's)"
    if config.kappa:
        yield "Each beta also needs its own kappa for the same quark mass. This keeps it fixed."
