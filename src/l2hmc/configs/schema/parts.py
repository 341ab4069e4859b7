"""The keys that list a run's samplers, observables, action terms and stages."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from l2hmc.configs.schema.fields import Choices, Nullable, Real, Section, Text, as_list
from l2hmc.configs.schema.keys import show

# A sampler's name is that of its folder and a key of its random numbers, so these are taken.
_RESERVED_NAMES = r"train|tune|diffusion|weights|plots|tables|files|profile|trackers|.*-earlier-\d+"


def _has_target(block: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(block.get("_target_"), str):
        raise ValueError(f"the block {show(block)} needs a _target_, such as my_module.MyClass")
    return block


Block = Annotated[dict[str, Any], AfterValidator(_has_target)]
Blocks = Annotated[tuple[Block, ...], BeforeValidator(as_list), Field(max_length=100)]


def sampler_name(entry: str | dict[str, Any]) -> str:
    return entry if isinstance(entry, str) else entry["name"]


def _sampler(entry: Any) -> str | dict[str, Any]:
    """A built-in sampler's name, or a block with a name. The default name is that of its class."""
    if isinstance(entry, str):
        return entry.strip().lower()
    if not isinstance(entry, dict):
        raise ValueError("use the name of a sampler, or a block with a name and a _target_")
    name = str(entry.get("name") or _has_target(entry)["_target_"].rpartition(".")[2].lower())
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise ValueError(
            f"the sampler name {show(name)} must be a letter followed by letters, digits, _ or -, "
            "64 at most"
        )
    if re.fullmatch(_RESERVED_NAMES, name.lower()):
        raise ValueError(f"the sampler name {name} is used by the run itself: choose another")
    return _has_target(entry) | {"name": name}


def _distinct(entries: tuple[Any, ...]) -> tuple[Any, ...]:
    names = [sampler_name(entry).lower() for entry in entries]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two samplers are named {repeated[0]}")
    return entries


Samplers = Annotated[
    Annotated[
        tuple[Annotated[Any, BeforeValidator(_sampler)], ...],
        BeforeValidator(as_list),
        Field(min_length=1, max_length=16),
        AfterValidator(_distinct),
    ]
    | None,
    Nullable,
]


# The fewest dimensions in which each can be measured.
NAMED_OBSERVABLES = {
    "wilson_loops": 2,
    "mesons": 2,
    "slices": 2,
    "glueballs": 4,
    "plaquette_energy": 4,
    "improved_charge": 4,
}
_ObservableName = Choices({name: [] for name in NAMED_OBSERVABLES})


def observable(entry: Any) -> str | dict[str, Any]:
    """The name of a built-in observable, or a block."""
    return _has_target(entry) if isinstance(entry, dict) else _ObservableName(entry)


Observables = Annotated[
    tuple[Annotated[Any, BeforeValidator(observable)], ...],
    BeforeValidator(as_list),
    Field(max_length=100),
]


class _PathTerm(Section):
    path: Annotated[Text, BeforeValidator(lambda steps: " ".join(map(str, as_list(steps))))]
    coefficient: Annotated[Real, Field(ge=-100, le=100)]
    symmetric: bool = True


def _action_term(block: dict[str, Any]) -> dict[str, Any]:
    if "_target_" in block:
        return _has_target(block)
    if not {"path", "coefficient"} <= block.keys() <= _PathTerm.model_fields.keys():
        raise ValueError(
            f"the action term {show(block)} needs a path and a coefficient, and may have "
            "symmetric; or else it needs a _target_"
        )
    return _PathTerm.model_validate(block).model_dump()


ActionTerms = Annotated[
    tuple[Annotated[dict[str, Any], AfterValidator(_action_term)], ...],
    BeforeValidator(as_list),
    Field(max_length=16),
]


def _stage(block: dict[str, Any]) -> dict[str, Any]:
    return block | {"name": str(block["name"])} if "name" in block else block


Stages = Annotated[
    tuple[Annotated[dict[str, Any], AfterValidator(_stage)], ...], Field(max_length=99)
]
