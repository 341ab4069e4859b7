"""A stored config may name code to import, and services to contact. It may come from anyone.

So a run signs what its user gave, with a key that only that user can read.
"""

import hmac
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from l2hmc.configs.schema.keys import among, flatten
from l2hmc.errors import StorageError
from l2hmc.storage.folder import RunFolder, read_record, write_record

Values = Mapping[str, Any]  # by dotted key

# These send a run's results out of its folder.
_OUTGOING = ("use_wandb", "wandb", "aim_repo")
_KEY_BYTES = 32


def blocks_in(value: Any) -> Iterator[Values]:
    """Each block with a `_target_`, however deep it lies in lists and groups."""
    if isinstance(value, Mapping) and "_target_" in value:
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from blocks_in(item)


def outgoing(values: Values) -> dict[str, Any]:
    """The keys of the trackers that reach beyond the run's folder, if any does."""
    reaches = values.get("use_wandb") or values.get("aim_repo")
    return {key: a for key, a in values.items() if reaches and among(key, _OUTGOING)}


def _key_file() -> Path:
    return user_state_path("l2hmc") / "key"


def _signature(part: Values) -> str | None:
    with suppress(OSError):
        if len(key := _key_file().read_bytes()) == _KEY_BYTES:
            text = json.dumps(part, sort_keys=True, default=str)
            return hmac.new(key, text.encode(), "sha256").hexdigest()
    return None


def _signatures(folder: RunFolder) -> list[str]:
    with suppress(StorageError, OSError, KeyError, TypeError):
        if folder.config.stat().st_uid == os.getuid():
            return list(read_record(folder.signatures)["signatures"])
    return []


def is_signed(folder: RunFolder, part: Values) -> bool:
    """Whether this user gave that block, or those `outgoing` keys, to a run."""
    return (signature := _signature(part)) is not None and signature in _signatures(folder)


def _parts(config: Values) -> list[Values]:
    return [part for part in (*blocks_in(config), outgoing(flatten(config))) if part]


def write_signed_config(folder: RunFolder, config: Values) -> None:
    """Signs the parts that the stored config lacks, unless they rest on `trust`."""
    earlier: list[Values] = []
    with suppress(StorageError):
        earlier = _parts(folder.read_config())
    parts = [] if config["trust"] else [part for part in _parts(config) if part not in earlier]
    if parts:
        with suppress(OSError):  # without a key, the run needs trust=true to go on
            _key_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _key_file().touch(0o600, exist_ok=False)
            _key_file().write_bytes(secrets.token_bytes(_KEY_BYTES))
        signed = [*_signatures(folder), *filter(None, map(_signature, parts))]
        write_record(folder.signatures, {"signatures": signed})
    folder.write_config(config)
