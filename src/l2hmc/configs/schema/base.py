"""What every config object can do: be shown as text or a dict, be saved, and be read back."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self

import numpy as np
from omegaconf import OmegaConf

from l2hmc.configs.schema.keys import show
from l2hmc.configs.schema.yaml_files import read_json, read_settings
from l2hmc.errors import ConfigError
from l2hmc.storage.config_text import config_text, unescaped
from l2hmc.storage.files import write_text

PathLike = str | os.PathLike[str]

_YAML_SUFFIXES = (".yaml", ".yml")
_NAMED_FIELDS = 4
_LONGEST_LABEL = 40


class _on_class_or_object:
    """A method that gets the class, and the object too if it is called on one."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method, self.__doc__ = method, method.__doc__

    def __get__(self, instance: Any, owner: type) -> Callable[..., Any]:
        return partial(self._method, owner, instance)


class BaseConfig:
    """The base of the config classes. A dataclass of your own may derive from it too."""

    def to_dict(self) -> dict[str, Any]:
        """A copy of the fields, as nested dicts."""
        return dataclasses.asdict(self)  # type: ignore[call-overload]

    def asdict(self) -> dict[str, Any]:
        return self.to_dict()

    def get_config(self) -> dict[str, Any]:
        return self.to_dict()

    def to_json(self) -> str:
        return json.dumps(plain(self), indent=2, default=str)

    def to_str(self) -> str:
        """A name for a folder: the leading fields, and a hash of all if there are more."""
        values = self._in_order(plain(self))
        words = [f"{name}-{label(value)}" for name, value in values.items()]
        hashed = [digest(self.to_json())] * (len(words) > _NAMED_FIELDS)
        return "_".join(words[:_NAMED_FIELDS] + hashed)

    def to_file(self, fpath: PathLike) -> None:
        """Writes JSON, or YAML if the name ends in .yaml or .yml."""
        path, text = Path(fpath).expanduser(), self.to_json()
        as_yaml = path.suffix.lower() in _YAML_SUFFIXES
        write_text(path, config_text(json.loads(text)) if as_yaml else text + "\n")

    @_on_class_or_object
    def from_file(cls: Any, target: Any, fpath: PathLike) -> Any:
        """Reads what `to_file` wrote: into a new object, or into the one that it is called on."""
        path = Path(fpath).expanduser()
        as_yaml = path.suffix.lower() in _YAML_SUFFIXES
        values = unescaped(read_settings(path, cls._is_text)) if as_yaml else read_json(path)
        if target is None:
            return cls._from_saved(values)
        functions = {name: a for name, a in vars(target).items() if callable(a)}
        return target._become(cls._from_saved(values | functions))

    def __getitem__(self, key: str) -> Any:
        try:
            return reduce(getattr, key.split("."), self)
        except AttributeError:
            raise KeyError(key) from None

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    @classmethod
    def _is_text(cls, key: str) -> bool:
        return False

    @classmethod
    def _in_order(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values

    @classmethod
    def _from_saved(cls, values: dict[str, Any]) -> Self:
        try:
            return cls(**values)
        except TypeError as error:
            raise ConfigError(f"the file holds no {cls.__name__}: {error}") from None

    def _become(self, other: Self) -> Self:
        vars(self).update(vars(other))
        return self


def plain(value: Any) -> Any:
    """Dicts, lists, text and numbers in place of configs, arrays, paths and Hydra's containers."""
    if isinstance(value, BaseConfig):
        value = value.to_dict()
    elif OmegaConf.is_config(value):
        value = OmegaConf.to_container(value, resolve=True)
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        # A `_target_` that names one of our own classes says nothing that its place does not.
        ours = str(value.get("_target_")).startswith("l2hmc.configs.")
        return {key: plain(a) for key, a in value.items() if not (ours and key == "_target_")}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def list_to_str(x: Iterable[Any]) -> str:
    """`[16, 16]` becomes `"16-16"`."""
    return "-".join(map(str, x))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def label(value: Any) -> str:
    """A value as part of a folder's name. A hash stands for whatever had to be left out."""
    if isinstance(value, dict):
        value = list(value.values())
    text = "-".join(map(label, value)) if isinstance(value, list | tuple) else show(value)
    text = text.removesuffix(".0") if isinstance(value, float) else text
    safe = re.sub(r"[^\w.=-]+", "_", text)[-_LONGEST_LABEL:]
    return safe if safe == text else f"{safe}-{digest(repr(value))}"
