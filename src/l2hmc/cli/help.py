"""`l2hmc --help [KEY]`. As a script, it prints docs/keys.md. Both come from the schema."""

import math
import shutil
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import yaml
from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.defaults import defaults, group_defaults, presets, unknown_key
from l2hmc.configs.schema.fields import Choices, Section, ingredients
from l2hmc.configs.schema.keys import among, flatten, show
from l2hmc.configs.schema.validate import FIRST_BETA, LAST_BETA, BetaKey
from l2hmc.errors import ConfigError
from l2hmc.groups import GROUPS

OVERVIEW = """\
Exact samplers for U(1) and SU(N) lattice gauge theory, standard and learned.

  l2hmc [key=value ...]         train, measure and compare (default: 2D U(1))
  l2hmc experiment=ensemble beta=6.0 dynamics.latvolume=[8,8,8,8]
                                an SU(3) ensemble from the heat bath
  l2hmc experiment=qcd          two flavours of quarks, and the pion's mass
  l2hmc outdir=RUN [key=value]  go on with a run, such as with steps.test=5000
  l2hmc --config FILE ...       take the settings from a YAML file
  l2hmc -m key=a,b ...          a sweep, with a folder for each value
  l2hmc check ...               test that a configuration is exact
  l2hmc plan ...                predict its time and memory
  l2hmc analyse PATH... -o DIR  scales, charge and loops of saved gauge files
  l2hmc continuum RUN... -o DIR extrapolate them to the continuum
  l2hmc report RUN...           an HTML page of runs or a sweep
  l2hmc measure FILE...         verify and measure gauge files
  l2hmc convert IN OUT          rewrite a gauge file

Common keys: beta, dynamics.latvolume, samplers, nchains, steps.test, outdir
Presets: {presets}

  l2hmc --help NAME             explain a key, a group of keys or a preset
  l2hmc --help keys             list them all
"""

_KINDS = {bool: "true or false", int: "integer", float: "number", str: "text", dict: "mapping"}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


class Key(NamedTuple):
    name: str
    meaning: str
    allowed: str

    @property
    def default(self) -> str:
        usual, of_matrices = defaults()[self.name], group_defaults([*GROUPS][-1])
        if (own := of_matrices.get(self.name)) in (None, usual) or self.name == "dynamics.group":
            return show(usual)
        # Every SU(N) has the defaults of one preset, but with a beta that is matched to N.
        is_matched = self.name in (FIRST_BETA, LAST_BETA)
        title = GROUPS[of_matrices["dynamics.group"]].title if is_matched else "SU(N)"
        return f"{show(usual)} ({title}: {show(own)})"


def _prose(docstring: str | None) -> str:
    return " ".join((docstring or "").split())


def _number(bound: float) -> str:
    for base in (10, 2):
        if bound > 10**4 and bound == base ** (power := round(math.log(bound, base))):
            return f"{base}^{power}"
    return f"{bound:g}"


def _allowed(field: FieldInfo) -> str:
    parts = list(ingredients(field))
    choices = [
        p.func for p in parts if isinstance(p, BeforeValidator) and isinstance(p.func, Choices)
    ]
    bounds = {
        name: getattr(p, name)
        for p in parts
        for name in _BOUNDS
        if getattr(p, name, None) is not None
    }
    kind = next((word for type_, word in _KINDS.items() if any(p is type_ for p in parts)), "")
    kind = ", ".join(str(p) for p in parts if type(p) is int) or kind  # those of a Literal
    if choices:
        names = choices[0].aliases.items()
        kind = ", ".join(name + f" ({', '.join(others)})" * bool(others) for name, others in names)
    if any(p is dict for p in parts):
        kind = "mapping"
    words = [
        kind or "value",
        *(f"{_BOUNDS[n]} {_number(bounds[n])}" for n in _BOUNDS if n in bounds),
    ]
    if any(p is tuple for p in parts):
        most = min(p.max_length for p in parts if getattr(p, "max_length", None))
        words[0] = f"list of up to {most}" + f", each: {kind}" * bool(kind)
    return ", ".join(words)


def _is_group(field: FieldInfo) -> bool:
    return isinstance(field.annotation, type) and issubclass(field.annotation, Section)


def _keys_of(fields: dict[str, FieldInfo], prefix: str = "") -> Iterator[Key]:
    for name, field in fields.items():
        if _is_group(field):
            yield from _keys_of(field.annotation.model_fields, f"{prefix}{name}.")  # type: ignore[union-attr]
        else:
            yield Key(prefix + name, _prose(field.description), _allowed(field))


def all_keys() -> list[Key]:
    return list(_keys_of(BetaKey.model_fields | Config.model_fields))


def _groups() -> dict[str, str]:
    """The meaning of each group of keys."""
    fields = Config.model_fields.items()
    return {name: _prose(field.annotation.__doc__) for name, field in fields if _is_group(field)}


def _options(group: str) -> Iterator[tuple[str, str]]:
    """Each preset of a group, with its opening comment or else the keys that it sets."""
    for option, path in presets()[group].items():
        text = path.read_text(encoding="utf-8")
        comments = [line[2:] for line in text.splitlines() if line.startswith("# ")]
        values = flatten(yaml.safe_load(text))
        said = " ".join(line for line in comments if not line.startswith("@"))
        yield f"{group}={option}", said or " ".join(f"{k}={show(a)}" for k, a in values.items())


def _wrapped(text: str, indent: int = 0) -> str:
    width = min(max(shutil.get_terminal_size().columns, 40), 100)
    margin = " " * indent
    return textwrap.fill(
        text.replace("`", ""), width, initial_indent=margin, subsequent_indent=margin
    )


def _topic(name: str) -> Iterator[str]:
    keys = all_keys()
    if name == "keys":
        yield _wrapped("Keys: " + ", ".join(key.name for key in keys if "." not in key.name))
        yield _wrapped("Groups of keys: " + ", ".join(_groups()))
        yield _wrapped("Presets: " + ", ".join(presets()))
        return
    chosen = [key for key in keys if among(key.name, [name])]
    if not chosen and name not in presets():
        chosen = [key for key in keys if key.name.endswith(f".{name}")]
        if not chosen:
            raise ConfigError(unknown_key(name))
    for option, meaning in _options(name) if name in presets() else ():
        yield f"{option}\n{_wrapped(meaning, 4)}"
    if name in _groups():
        yield "\n" * (name in presets()) + _wrapped(_groups()[name]) + "\n"
    for key in chosen:
        yield f"{key.name} = {key.default}"
        yield _wrapped(key.meaning, 4)
        yield _wrapped(f"Allowed: {key.allowed}", 4)


def print_help(topics: list[str]) -> None:
    if not topics:
        print(OVERVIEW.format(presets=", ".join(presets())), end="")
    for topic in map(str.lower, topics):
        print(*_topic(topic), sep="\n")


def reference() -> str:
    """The text of docs/keys.md."""
    lines = [
        "# Keys",
        "",
        "`l2hmc --help NAME` prints the same for one key, group of keys or preset.",
        "This page is made from the schema, by `python -m l2hmc.cli.help > docs/keys.md`.",
        *("", "## Presets", "", "| preset | meaning |", "| --- | --- |"),
        *(
            f"| `{option}` | {meaning} |"
            for group in presets()
            for option, meaning in _options(group)
        ),
    ]
    for group, meaning in {"": "", **_groups()}.items():
        lines += ["", f"## {group or 'The run'}", *["", meaning] * bool(meaning), ""]
        lines += ["| key | default | allowed | meaning |", "| --- | --- | --- | --- |"]
        for key in all_keys():
            if key.name.rpartition(".")[0].partition(".")[0] == group:
                lines.append(f"| `{key.name}` | {key.default} | {key.allowed} | {key.meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
