"""Users' own objects, named by `_target_`."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra.utils import instantiate

from l2hmc.errors import ConfigError, L2hmcError


@contextmanager
def blamed_on(key: str, block: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except L2hmcError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        shown = yaml.safe_dump({key: dict(block)}, sort_keys=False).rstrip()
        reason = "\n".join(str(cause).strip().splitlines()[:3])
        raise ConfigError(f"{type(cause).__name__}: {reason}\nin this block:\n{shown}") from error


class Extension:
    """The object of a block. Whatever its methods raise is reported with that block."""

    def __init__(self, key: str, block: Mapping[str, Any], *methods: str) -> None:
        if str(Path.cwd()) not in sys.path:  # as with `python -m`, but never ahead of a library
            sys.path.append(str(Path.cwd()))
        with blamed_on(key, block):
            self.target = instantiate(dict(block), _convert_="all")
            for name in methods:
                setattr(self, name, blamed_on(key, block)(getattr(self.target, name)))

    def __getattr__(self, name: str) -> Any:
        """Tells the type checker that the methods are set at run time."""
        raise AttributeError(name)
