"""The types of config values, and the spellings that each accepts."""

import re
from enum import Enum, auto
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Role(Enum):
    """What may be done with a key. A key with no role is physics, and stays fixed for a run."""

    ARCHITECTURE = auto()  # the weights were made for it, so `load=` takes it from the checkpoint
    OPERATIONAL = auto()  # it leaves the meaning of stored rows alone, and may change on resuming
    SHARING = auto()  # it may change on resuming, if the total numbers of chains stay the same
    PER_STAGE = auto()  # each of the `stages` may set it


ARCHITECTURE, OPERATIONAL, SHARING, PER_STAGE = Role


def keys_with(role: Role, section: type[Section], prefix: str = "") -> tuple[str, ...]:
    """The dotted keys, and groups of keys, whose fields are annotated with this role."""
    keys: list[str] = []
    for name, field in section.model_fields.items():
        if role in field.metadata:
            keys.append(prefix + name)
        elif isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            keys += keys_with(role, field.annotation, f"{prefix}{name}.")
    return tuple(keys)


def as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def fold(text: str) -> str:
    return re.sub(r"[\s_()-]", "", text).lower()


def one_of(*names: str, **aliases: str) -> BeforeValidator:
    """Accepts a name or one of its space-separated aliases, whatever the case and punctuation."""
    spellings = dict.fromkeys(names, "") | aliases
    known = {fold(word): name for name in spellings for word in [name, *spellings[name].split()]}

    def canonical(value: Any) -> str:
        if fold(str(value)) not in known:
            raise ValueError(f"use one of {', '.join(spellings)}")
        return known[fold(str(value))]

    return BeforeValidator(canonical)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("use a number")
    return value


def _text(value: Any) -> Any:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("leave out the NUL character")
    return str(value) if isinstance(value, int | float) else value


def _sizes(value: Any) -> Any:
    if isinstance(value, str):
        return [part for part in re.split(r"[x,\s]+", value.strip("[]() ").lower()) if part]
    return [] if value is None else [value] if isinstance(value, int) else value


def _none(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() in ("none", "null", "") else value


Nullable = BeforeValidator(_none)
Integer = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]
Count = Annotated[Integer, Field(ge=0, le=10**9)]
PositiveCount = Annotated[Integer, Field(ge=1, le=10**9)]
StepCount = Annotated[Integer, Field(ge=1, le=10**5)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, lt=1)]
Beta = Annotated[Real, Field(ge=0, le=10**4)]
Text = Annotated[str, BeforeValidator(_text), Field(max_length=4096)]
Sizes = Annotated[tuple[PositiveCount, ...], BeforeValidator(_sizes), Field(max_length=64)]
