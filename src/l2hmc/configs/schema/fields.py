"""The types of config values, and the spellings that each accepts."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo


class Section(BaseModel):
    """The docstring under a field is its meaning, which `l2hmc --help` and docs/keys.md show."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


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


def ingredients(annotation: Any) -> Iterator[Any]:
    """Every type, limit and validator in a field or an annotation, however deeply nested."""
    yield get_origin(annotation) or annotation
    inner = get_args(annotation)
    if isinstance(annotation, FieldInfo):
        inner = (annotation.annotation, *annotation.metadata)
    for part in inner:
        yield from ingredients(part)


def text_keys(section: type[Section], prefix: str = "") -> dict[str, bool]:
    """The dotted keys that hold text, each with whether it holds a list of texts."""
    keys: dict[str, bool] = {}
    for name, field in section.model_fields.items():
        parts = list(ingredients(field))
        for inner in (p for p in parts if isinstance(p, type) and issubclass(p, Section)):
            keys |= text_keys(inner, f"{prefix}{name}.")
        if any(part is _AS_TEXT for part in parts):
            keys[prefix + name] = tuple in parts
    return keys


def as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def fold(text: str) -> str:
    return re.sub(r"[\s_()-]", "", text).lower()


class Choices:
    """Turns any spelling of a name into that name, whatever the case and punctuation."""

    def __init__(self, aliases: dict[str, list[str]]) -> None:
        self.aliases = aliases
        self._names = {fold(word): name for name in aliases for word in [name, *aliases[name]]}

    def __call__(self, value: Any) -> str:
        if fold(str(value)) not in self._names:
            raise ValueError(f"use one of {', '.join(self.aliases)}")
        return self._names[fold(str(value))]


def one_of(*names: str, **aliases: str) -> BeforeValidator:
    """Accepts a name, or one of its space-separated aliases."""
    spellings = dict.fromkeys(names, "") | aliases
    return BeforeValidator(Choices({name: words.split() for name, words in spellings.items()}))


def one_of_spellings(*spellings: list[str]) -> BeforeValidator:
    """Each list is a name, followed by its aliases."""
    return BeforeValidator(Choices({name: aliases for name, *aliases in spellings}))


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("use a number")
    return value


def _text(value: Any) -> Any:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("leave out the NUL character")
    return str(value) if isinstance(value, int | float) else value


def as_sizes(value: Any) -> Any:
    if isinstance(value, str):
        return [part for part in re.split(r"[x,\s]+", value.strip("[]() ").lower()) if part]
    return [] if value is None else [value] if isinstance(value, int) else value


def _none(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() in ("none", "null", "") else value


Nullable = BeforeValidator(_none)
_AS_TEXT = BeforeValidator(_text)
Integer = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]
Count = Annotated[Integer, Field(ge=0, le=10**9)]
PositiveCount = Annotated[Integer, Field(ge=1, le=10**9)]
StepCount = Annotated[Integer, Field(ge=1, le=10**5)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, lt=1)]
Beta = Annotated[Real, Field(ge=0, le=10**4)]
Text = Annotated[str, _AS_TEXT, Field(max_length=4096)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(as_list), Field(max_length=100)]
Sizes = Annotated[tuple[PositiveCount, ...], BeforeValidator(as_sizes), Field(max_length=64)]
