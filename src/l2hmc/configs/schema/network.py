"""The keys of the learned sampler's networks."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from l2hmc.configs.schema.fields import (
    ARCHITECTURE,
    PER_STAGE,
    Fraction,
    Integer,
    Nullable,
    Real,
    Sizes,
    as_sizes,
    one_of,
)
from l2hmc.configs.schema.key_group import KeyGroup
from l2hmc.configs.schema.parts import Block

_USUAL_CONVOLUTION_SIZE = 2


class Network(KeyGroup):
    """The networks of the learned sampler."""

    _key = "network"
    _positional = ("units", "activation_fn", "dropout_prob", "use_batch_norm")

    kind: Annotated[str, one_of("equivariant", "dense", "custom", "bias", "determinant", "flow")]
    """The kind of learned sampler. The preset `network=` sets it. `network.units` alone makes it
    `dense`."""
    custom: Block | None
    """A network of your own: a block with a `_target_`."""
    masks: Annotated[Annotated[str, one_of("random", "plaquettes")] | None, Nullable]
    """Dense or custom: the halves in which the links move. Those of `plaquettes` hold whole
    plaquettes, and a gauge-invariant network then gives an equivariant map. null: `plaquettes` for
    `network.custom`, else `random`."""
    patch: Annotated[Annotated[Integer, Field(ge=0, le=1024)] | None, Nullable]
    """Equivariant: the side of the learned shift, in plaquettes. 0: none. null: 8 for U(1) with at
    least 64 sites and 200 optimizer steps (16 with `network.sweeps=0`), else 0."""
    sweeps: Annotated[Annotated[Integer, Field(ge=0, le=1000)] | None, Nullable]
    """U(1): after each measured trajectory, how often the shift is offered to patches all over the
    lattice. null: that of `load`, or else 3."""
    basis_size: Annotated[Integer, Field(ge=1, le=12)]
    """Equivariant: the coefficients of the learned function."""
    units: Annotated[Sizes, Field(min_length=1)]
    """Dense: the widths of the hidden layers."""
    activation_fn: Annotated[str, one_of("relu", "leaky_relu", "elu", "tanh", "gelu", swish="silu")]
    """Dense: the activation function."""
    dropout_prob: Fraction
    """Dense: dropout on the last hidden layer, in training."""
    use_batch_norm: bool
    """Dense: batch normalisation of the last hidden layer."""

    @classmethod
    def _implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"kind": "dense"} if "units" in given else {}

    @model_validator(mode="before")
    @classmethod
    def _name_custom(cls, tree: Any) -> Any:
        if not isinstance(tree, dict) or not (tree.get("custom") or tree.get("kind") == "custom"):
            return tree
        if not tree.get("custom"):
            raise ValueError("network.kind=custom needs network.custom, a block with a _target_")
        return tree | {"kind": "custom"}

    @field_validator("patch")
    @classmethod
    def _holds_a_link(cls, patch: int | None) -> int | None:
        if patch == 1:
            raise ValueError("use 0 for no shift, or at least 2")
        return patch

    @property
    def is_leapfrog(self) -> bool:
        return self.kind in ("equivariant", "dense", "custom")

    @property
    def has_optimizer(self) -> bool:
        return self.is_leapfrog or self.kind == "flow"

    @property
    def tied_to_volume(self) -> bool:
        return self.kind in ("dense", "custom")


class Transformation(KeyGroup):
    """The change of variables of `network=flow`, and the trajectories through it."""

    _key = "transformation"

    custom: Annotated[Block | None, ARCHITECTURE]
    """A transformation of your own: a block with a `_target_`. It implies `network=flow`."""
    sweeps: Annotated[Integer, Field(ge=1, le=64), ARCHITECTURE]
    """How often the coupling layers of the built-in one move each link."""
    width: Annotated[Integer, Field(ge=1, le=4096), ARCHITECTURE]
    """The hidden units in the network of each of those layers."""
    length: Annotated[Real, Field(gt=0, le=1000), PER_STAGE]
    """The mean length of a trajectory, whose integrator is `omf2`."""
    step_size: Annotated[Annotated[Real, Field(ge=1e-4, le=100)] | None, Nullable, PER_STAGE]
    """Its step size. null: the one that accepts three in four."""


class Conv(KeyGroup):
    """Periodic convolutions before the dense network. Each list has an entry for each of them."""

    _key = "conv"

    filters: Sizes
    """The numbers of filters."""
    sizes: Sizes
    """The sides of the kernels. Empty: all 2."""
    pool: Sizes
    """The sides of the max pooling after each. Empty: all 2."""

    @model_validator(mode="before")
    @classmethod
    def _fill_sizes(cls, tree: Any) -> Any:
        if not (
            isinstance(tree, dict) and isinstance(filters := as_sizes(tree.get("filters")), list)
        ):
            return tree
        usual = [_USUAL_CONVOLUTION_SIZE] * len(filters)
        return tree | {key: usual for key in ("sizes", "pool") if tree.get(key) in (None, [])}

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.filters) == len(self.sizes) == len(self.pool):
            raise ValueError(
                f"conv.filters={list(self.filters)}, conv.sizes={list(self.sizes)} and "
                f"conv.pool={list(self.pool)} need one entry each for every convolution"
            )
        return self


class HeadWeights(KeyGroup):
    _key = "net_weights.x"

    s: Real
    """Multiplies the scaling."""
    t: Real
    """Multiplies the translation."""
    q: Real
    """Multiplies the rescaling of the update."""


class NetWeights(KeyGroup):
    """Factors on the outputs of the networks for the links (`x`) and the momenta (`v`). All 0 gives
    the plain integrator. The equivariant network has only `v.t` (its force) and `x.t` (its shift),
    and SU(N) has no `x.s`."""

    _key = "net_weights"

    x: HeadWeights
    v: HeadWeights
