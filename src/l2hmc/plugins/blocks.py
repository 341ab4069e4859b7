"""Builds users' own objects from blocks with a `_target_`, and reports their errors."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from hydra.utils import instantiate

from l2hmc.errors import ConfigError, L2hmcError
from l2hmc.storage.config_text import escaped

Block = Mapping[str, Any]


@contextmanager
def blamed_on(key: str, block: Block) -> Iterator[None]:
    """Reports any error inside it as a `ConfigError` that shows the block."""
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


def build(block: Block) -> Any:
    """The block's object. Its module may lie in the launch folder, but never hides a library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return instantiate(escaped(block), _convert_="all")


def constructor(block: Block, **offers: Any) -> partial:
    """A function that builds the block's object, with those `offers` that it has arguments for."""
    make = build({**block, "_partial_": True})
    wanted = inspect.signature(make.func).parameters
    taken = {name: value for name, value in offers.items() if name in wanted and name not in block}
    return partial(make, **taken)


class Extension:
    """The object of a block. Whatever the named methods raise is reported with that block."""

    def __init__(self, key: str, block: Block, *methods: str) -> None:
        with blamed_on(key, block):
            self.target = build(block)
            for name in methods:
                setattr(self, name, blamed_on(key, block)(getattr(self.target, name)))

    def __getattr__(self, name: str) -> Any:
        """Tells the type checker that the methods are set at run time."""
        raise AttributeError(name)
