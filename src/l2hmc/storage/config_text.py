"""A config as YAML that reads back the same, also through Hydra."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import yaml

_INTERPOLATION = re.compile(r"(\\*)\$\{")


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Quotes all text but plain words, as readers of YAML disagree on what is a number."""
        is_word = re.fullmatch(r"[A-Za-z_/][\w./-]*", data, re.ASCII)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_word else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def config_text(config: Mapping[str, Any]) -> str:
    text = yaml.dump(escaped(config), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    return text.replace("\N{NO-BREAK SPACE}", r"\_")  # in a file it would be read as a space


def escaped(value: Any) -> Any:
    """Each `${` in its texts gets the backslash that keeps Hydra from interpolating."""
    return _each_interpolation(value, lambda slashes: 2 * slashes + 1)


def unescaped(value: Any) -> Any:
    """The inverse of `escaped`. A `${` that was not escaped stays as it is."""
    return _each_interpolation(value, lambda slashes: slashes // 2 if slashes % 2 else slashes)


def _each_interpolation(value: Any, slashes: Callable[[int], int]) -> Any:
    if isinstance(value, Mapping):
        return {key: _each_interpolation(item, slashes) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_interpolation(item, slashes) for item in value]
    if isinstance(value, str):
        return _INTERPOLATION.sub(lambda found: "\\" * slashes(len(found[1])) + "${", value)
    return value
