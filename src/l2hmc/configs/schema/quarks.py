"""The keys of the quarks, and of the mesons that are measured."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from l2hmc.configs.schema.fields import Integer, Nullable, PositiveCount, Real, as_list, one_of
from l2hmc.configs.schema.key_group import KeyGroup

_Kappa = Annotated[Real, Field(gt=0, le=100)]
_Clover = Annotated[Real, Field(ge=-10, le=10)]


class Quarks(KeyGroup):
    """Dynamical Wilson or clover quarks, all of one mass. `quarks.kappa` alone is enough."""

    _key = "quarks"

    flavours: Annotated[Integer, Field(ge=0, le=32)]
    """An even number. 0: none. Giving `quarks.kappa` or `quarks.mass` makes it 2."""
    kappa: Annotated[_Kappa | None, Nullable]
    """The hopping parameter."""
    mass: Annotated[Annotated[Real, Field(ge=-100, le=10**4)] | None, Nullable]
    """The bare mass, in place of kappa = 1 / (2 mass + 2 dimensions)."""
    csw: _Clover
    """The coefficient of the clover term."""
    boundary: Annotated[str, one_of("periodic", antiperiodic="apbc")]
    """That in time, also for the quarks of `mesons`. Space is periodic."""
    max_iterations: Annotated[Integer, Field(ge=1, le=10**6)]
    """A solve that needs more has failed."""

    @classmethod
    def _implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"flavours": 2} if any(given.get(k) is not None for k in ("kappa", "mass")) else {}

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.flavours % 2:
            raise ValueError(
                f"quarks.flavours={self.flavours}: use an even number, because the determinant "
                "of an odd number of Wilson quarks is no probability"
            )
        if self.kappa is not None and self.mass is not None:
            raise ValueError("quarks.kappa and quarks.mass say the same: give one of the two")
        if self.flavours and self.kappa is None and self.mass is None:
            raise ValueError(f"quarks.flavours={self.flavours} needs quarks.kappa or quarks.mass")
        return self

    def hopping(self, dimensions: int) -> float | None:
        """kappa, from whichever key gives it."""
        if self.mass is None:
            return self.kappa
        return 1 / (2 * self.mass + 2 * dimensions) if self.mass > -dimensions else math.inf


class Mesons(KeyGroup):
    """The correlators of `observables=[mesons]`."""

    _key = "mesons"

    kappa: Annotated[tuple[_Kappa, ...], BeforeValidator(as_list), Field(max_length=16)]
    """The kappa of the valence quarks, or a list of them. Empty: that of `quarks`."""
    csw: Annotated[_Clover | None, Nullable]
    """Their clover coefficient. null: `quarks.csw`."""
    sources: Annotated[Integer, Field(ge=1, le=256)]
    """The time slices of random phases that are solved for on each field."""
    every: PositiveCount
    """Measure only every Nth draw."""


def misfits(kappas: list[float], latvolume: tuple[int, ...]) -> Iterator[str]:
    """Why quarks with these kappas cannot live on this lattice."""
    if kappas and any(extent % 2 for extent in latvolume):
        yield f"quarks need even extents, and the lattice has {list(latvolume)}"
    if beyond := [kappa for kappa in kappas if kappa >= 1 / len(latvolume)]:
        yield (
            f"kappa={beyond[0]:g} is beyond the critical one, which lies between "
            f"{1 / (2 * len(latvolume))} and {1 / len(latvolume)} at any beta"
        )
