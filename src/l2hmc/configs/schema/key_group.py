"""A group of keys: a section of the schema that a script can also build by hand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, PrivateAttr

from l2hmc.configs.schema.base import BaseConfig, plain
from l2hmc.configs.schema.defaults import defaults, group_defaults
from l2hmc.configs.schema.fields import Section, text_keys
from l2hmc.configs.schema.keys import flatten, overlaid, unflatten
from l2hmc.configs.schema.problems import validate_section
from l2hmc.errors import ConfigError

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


@dataclass
class Origin:
    """What a config knows besides its values. It plays no part in comparing two of them."""

    typed: frozenset[str] = field(default=frozenset(), compare=False)  # the keys that a user gave
    notices: tuple[str, ...] = field(default=(), compare=False)  # how unclear settings were read
    in_use: bool = field(default=False, compare=False)  # by an experiment


class _BuiltByHand(ModelMetaclass):
    """Calling the class fills in the defaults. Validating a whole config does not call it."""

    def __call__(cls: Any, *values: Any, **named: Any) -> Any:
        names = list(cls._in_order(cls.model_fields))
        if len(values) > len(names) or named.keys() & names[: len(values)]:
            raise TypeError(f"{cls.__name__} takes each of these once: {', '.join(names)}")
        return cls._by_hand(dict(zip(names, values, strict=False)) | named)


class KeyGroup(Section, BaseConfig, metaclass=_BuiltByHand):
    _key: ClassVar[str]  # its place in the whole config
    _positional: ClassVar[tuple[str, ...]] = ()  # these fields come first among the arguments
    _origin: Origin = PrivateAttr(default_factory=Origin)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @classmethod
    def _in_order(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name in cls._positional} | values

    @classmethod
    def _is_text(cls, key: str) -> bool:
        return key in text_keys(cls)

    @classmethod
    def _implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The values that these arguments imply, in place of the defaults."""
        return {}

    @classmethod
    def _by_hand(cls, arguments: dict[str, Any]) -> Self:
        given, prefix = plain(arguments), cls._key + "."
        usual = defaults() | group_defaults(given.get("group") if cls._key == "dynamics" else None)
        values = overlaid(usual, flatten(cls._implied(given) | given, prefix))
        own = {k.removeprefix(prefix): a for k, a in values.items() if k.startswith(prefix)}
        built = validate_section(cls, cls._key, unflatten(own))
        built._origin = Origin(frozenset(typed_keys(arguments)))
        return built

    @classmethod
    def _from_saved(cls, values: dict[str, Any]) -> Self:
        built = cls._by_hand(values)
        if cls._key and values.keys() >= cls.model_fields.keys():  # written by `to_file`
            built._origin = Origin()
        return built

    def _become(self, other: Self) -> Self:
        if self._origin.in_use:
            raise ConfigError(
                "this config belongs to an experiment: make the change before building that"
            )
        self._origin = other._origin
        return super()._become(other)

    def _updated(self, changes: dict[str, Any]) -> Self:
        changed = self._by_hand(self.to_dict() | changes)
        changed._origin = Origin(self._origin.typed | set(typed_keys(changes)))
        return changed

    def _mark_in_use(self) -> None:
        self._origin.in_use = True
        for _, value in self:
            if isinstance(value, KeyGroup):
                value._mark_in_use()


def typed_keys(arguments: Mapping[str, Any]) -> Iterator[str]:
    """The dotted keys that these arguments set. Of a group, only those that it was built with."""
    for name, value in arguments.items():
        if isinstance(value, KeyGroup):
            yield from (f"{name}.{key}" for key in value._origin.typed)
        elif value is not None:
            yield from flatten({name: plain(value)})
