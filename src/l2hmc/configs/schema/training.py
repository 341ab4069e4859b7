"""The sections of the config that steer training."""

from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from l2hmc.configs.schema.fields import (
    OPERATIONAL,
    Count,
    Fraction,
    NonNegative,
    Nullable,
    Positive,
    PositiveCount,
    Real,
    Section,
    Text,
    one_of,
)
from l2hmc.configs.schema.key_group import KeyGroup
from l2hmc.configs.schema.parts import Blocks


class Steps(KeyGroup):
    """How long each stage of the run is."""

    _key = "steps"
    _positional = ("nera", "nepoch", "test", "log", "print", "extend_last_era")

    nera: Annotated[Count, OPERATIONAL]
    """The eras of training, each of `nepoch` steps at one beta. 0: train nothing."""
    nepoch: Count
    """The optimizer steps in an era. 0 needs `steps.nera=0`."""
    extend_last_era: Annotated[PositiveCount, Nullable]
    """Multiplies the steps of the last era. null: 1."""
    therm: Count
    """The draws of thermalisation, which each sampler makes first and discards."""
    test: Annotated[Count, OPERATIONAL]
    """The draws that each sampler measures, on each chain. 0: only train."""
    adaptive: Annotated[bool | None, Nullable, OPERATIONAL]
    """U(1): each sampler measures until τ_int(Q) is known to about 5%, with between an eighth of
    `steps.test` and 8 times that. null: true unless `steps.test` or `save_gauge.every` is given."""
    log: Annotated[PositiveCount, Nullable]
    """The steps between two rows of the training history. null: a twentieth of an era."""
    print: Annotated[PositiveCount, Nullable, OPERATIONAL]
    """The steps between two lines of the log. null: a twentieth of an era."""
    window: Annotated[PositiveCount | None, Nullable]
    """Rules that react to training look at means over this many steps. null: a twentieth of an
    era."""

    @classmethod
    def _implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        return dict.fromkeys(("log", "print", "extend_last_era"))

    @model_validator(mode="before")
    @classmethod
    def _fill_nulls(cls, tree: Any) -> Any:
        if not isinstance(tree, dict):
            return tree
        interval = 1
        with suppress(TypeError, ValueError, OverflowError):  # the field will name the mistake
            interval = max(int(tree["nepoch"]) // 20, 1)
        filled = {"extend_last_era": 1, "log": interval, "print": interval}
        return tree | {key: value for key, value in filled.items() if tree.get(key) is None}

    @model_validator(mode="after")
    def _eras_have_steps(self) -> Self:
        if self.nera and not self.nepoch:
            raise ValueError("steps.nepoch=0 leaves the eras empty: raise it, or set steps.nera=0")
        return self

    def update(self, **changes: Any) -> Self:
        """A new `Steps` with these changes."""
        return self._updated(changes)

    @property
    def total(self) -> int:
        return self.nera * self.nepoch

    @property
    def training(self) -> int:
        """The optimizer steps of the whole run."""
        return (self.nera - 1 + self.extend_last_era) * self.nepoch if self.nera else 0

    def era_and_epoch(self, step: int) -> tuple[int, int]:
        """The era of this optimizer step, and its number within that."""
        era = min(step // self.nepoch, self.nera - 1)
        return era, step - era * self.nepoch


class Loss(KeyGroup):
    """The loss of the learned leapfrog. Each jump term is d = acceptance x squared change. Its
    weight w is a scale, as in the papers: the term is -d/w, so a smaller weight counts for more,
    and 0 turns it off."""

    _key = "loss"
    _positional = ("use_mixed_loss", "charge_weight", "rmse_weight", "plaq_weight", "aux_weight")

    charge: Annotated[str, one_of("smooth", sin="sinQ")]
    """The charge whose jumps count: `smooth` follows the integer charge, and `sin` is `sinQ`."""
    charge_weight: NonNegative
    """The weight of the jumps of the charge."""
    plaq_weight: NonNegative
    """The weight of the jumps of the plaquettes' traces."""
    rmse_weight: NonNegative
    """The weight of the jumps of the links."""
    aux_weight: NonNegative
    """Multiplies the same loss from random starts."""
    aim_weight: NonNegative
    """Multiplies the squared distance from [0.7, 1.1] of `shift_dQ`, the mean change of the charge
    under the learned shift alone. It ignores the acceptance, and so leads the shift over the
    barrier. Jumps of two would never change the parity of Q."""
    dh_weight: NonNegative
    """Multiplies the mean of max(dH, 0), which keeps a gradient when nothing is accepted."""
    use_mixed_loss: bool
    """Each jump term is w/d - d/w."""
    use_log_loss: Annotated[bool | None, Nullable]
    """Minimise -log(0.001 + the sum of the means of d/w). null: unless the loss is mixed."""
    terms: Blocks
    """Terms of your own: blocks with a `_target_`."""

    @property
    def logarithmic(self) -> bool:
        return not self.use_mixed_loss if self.use_log_loss is None else self.use_log_loss

    @property
    def rewards_movement(self) -> bool:
        return bool(self.charge_weight or self.plaq_weight or self.rmse_weight or self.terms)

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        if self.use_mixed_loss and self.use_log_loss:
            raise ValueError("loss.use_mixed_loss and loss.use_log_loss exclude each other")
        return self


class LearningRate(KeyGroup):
    """The learning rate of the learned leapfrog or flow. A change of beta returns the plateau
    schedule to `lr_init`."""

    _key = "learning_rate"
    _positional = (
        *("lr_init", "mode", "monitor", "patience", "cooldown", "warmup", "verbose", "min_lr"),
        *("factor", "min_delta", "clip_norm"),
    )

    lr_init: Annotated[Positive | None, Nullable]
    """The rate after the warm-up. null: 0.008, or 0.001 for a dense network, on up to 256 sites,
    and for a learned leapfrog falling as the inverse of a larger volume."""
    lr_final: Annotated[NonNegative | None, Nullable]
    """Where a decay ends. null: 0, or a hundredth of `lr_init` for `exponential`."""
    warmup: Count
    """The steps of a linear rise to `lr_init`."""
    schedule: Annotated[str, one_of("constant", "linear", "cosine", "exponential", "plateau")]
    """How the rate goes on after that."""
    clip_norm: Annotated[NonNegative | None, Nullable]
    """The largest norm of the gradient. 0 or null: no limit."""
    monitor: Annotated[str, one_of("loss", "acc", "dQint", "dQsin")]
    """Plateau: the value that is watched."""
    mode: Annotated[str, one_of("auto", "min", "max")]
    """Plateau: which way is better. `auto` is `min` for the loss, else `max`."""
    patience: Count
    """Plateau: the rate falls after more than this many windows without improvement."""
    cooldown: Count
    """Plateau: the windows that are not counted after a fall."""
    factor: Annotated[Real, Field(gt=0, lt=1)]
    """Plateau: the factor of each fall."""
    min_delta: NonNegative
    """Plateau: the least change that is an improvement."""
    min_lr: NonNegative
    """Plateau: the lowest rate."""
    verbose: bool
    """Plateau: log each fall."""

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.schedule == "exponential" and self.lr_final == 0:
            raise ValueError(
                "an exponential decay never reaches learning_rate.lr_final=0: raise it"
            )
        if self.schedule == "plateau" and self.lr_init and self.min_lr > self.lr_init:
            raise ValueError(f"learning_rate.min_lr={self.min_lr} exceeds lr_init: lower it")
        return self

    @property
    def first(self) -> float:
        """`lr_init`, which a run settles before it trains."""
        assert self.lr_init
        return self.lr_init


class ParameterGroup(Section):
    match: Text
    lr_scale: NonNegative = 1.0
    weight_decay: NonNegative | None = None


class Optimizer(KeyGroup):
    """The optimizer of the learned leapfrog or flow."""

    _key = "optimizer"

    name: Annotated[str, one_of("adam", "adamw", "sgd")]
    """Those of `torch.optim`, or TensorFlow's fused operations, which agree with them."""
    weight_decay: NonNegative
    """Decoupled for `adamw`. It never acts on biases or step sizes."""
    momentum: Fraction
    """The momentum of `sgd`."""
    groups: Annotated[tuple[ParameterGroup, ...], Field(max_length=100)]
    """Such as `[{match: log_*eps, lr_scale: 0.1}]`. The first group whose pattern matches a
    parameter sets its `lr_scale` and `weight_decay`."""
    reference_batch: Annotated[PositiveCount | None, Nullable]
    """Multiplies the rate by the global batch over this number."""
    collapse_acceptance: Fraction
    """If a window accepts less, training returns to its best weights and halves the rate, up to
    three times in a row. 0: never."""
