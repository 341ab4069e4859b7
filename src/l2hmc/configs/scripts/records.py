"""Small records of shapes, fields and measurements."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from l2hmc.configs.schema.base import BaseConfig
from l2hmc.groups import GROUPS


@dataclass(frozen=True)
class InputSpec(BaseConfig):
    """The sizes of links [chain, ...] and of their momenta."""

    xshape: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "xshape", tuple(map(int, self.xshape)))

    @property
    def vshape(self) -> tuple[int, ...]:
        for group in GROUPS.values():
            if len(self.xshape) > 4 and self.xshape[-2:] == group.link_shape:
                return self.xshape[:-2] + group.momentum_shape
        return self.xshape

    @property
    def xdim(self) -> int:
        return math.prod(self.xshape[1:])

    @property
    def vdim(self) -> int:
        return math.prod(self.vshape[1:])


class State(NamedTuple):
    """Links, momenta and beta, in the order that `propose` takes them."""

    x: Any
    v: Any
    beta: Any


class MonteCarloStates(NamedTuple):
    """The states before a trajectory, at its end, and after the Metropolis step."""

    init: State
    proposed: State
    out: State


class Charges(NamedTuple):
    intQ: np.ndarray
    sinQ: np.ndarray


class LatticeMetrics(NamedTuple):
    plaqs: np.ndarray
    charges: Charges
    p4x4: np.ndarray

    def asdict(self) -> dict[str, np.ndarray]:
        intQ, sinQ = self.charges
        return {"plaqs": self.plaqs, "sinQ": sinQ, "intQ": intQ, "p4x4": self.p4x4}
