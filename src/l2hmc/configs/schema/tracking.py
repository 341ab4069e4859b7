"""The section of the config for Weights & Biases."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, field_validator

from l2hmc.configs.schema.fields import Nullable, Text, Texts, one_of
from l2hmc.configs.schema.key_group import KeyGroup
from l2hmc.errors import ConfigError

_Label = Annotated[Text | None, Nullable]


def refuse_secrets(settings: Iterable[str]) -> None:
    """Takes the names of wandb's settings. A run stores its config, and sends it to trackers."""
    for name in settings:
        if re.search("key|token$|secret|password|headers|prox", name, re.IGNORECASE):
            raise ConfigError(
                f"wandb.setup.settings.{name} may hold a secret, and would be stored with the run: "
                "give it to wandb in its environment variable"
            )


class WandbSetup(KeyGroup):
    _key = "wandb.setup"
    _positional = (
        *("id", "group", "save_code", "sync_tensorboard", "tags", "mode", "resume", "entity"),
        *("project", "settings"),
    )

    id: Annotated[Annotated[Text, Field(pattern=r"^\w[\w.-]{0,63}$")] | None, Nullable]
    """The run to log to. null: a new one."""
    group: _Label
    """As in `wandb.init`."""
    tags: Texts
    """As in `wandb.init`."""
    mode: Annotated[Annotated[str, one_of("online", "offline", "disabled")] | None, Nullable]
    """Whether wandb uploads. null: wandb's own setting."""
    resume: Annotated[str, one_of("must", "auto", allow="true", never="false")]
    """Whether the run of `id` may exist already."""
    entity: _Label
    """As in `wandb.init`."""
    project: _Label
    """As in `wandb.init`."""
    save_code: bool
    """Upload the source of l2hmc."""
    sync_tensorboard: bool
    """With `use_tb`: upload the event files too."""
    settings: dict[str, Any] | None
    """Arguments of `wandb.Settings`. Keys, tokens, headers and proxies are refused, because the
    config is stored."""
    config: dict[str, Any] | None
    """Values that wandb records besides the keys of the run."""

    @field_validator("settings")
    @classmethod
    def _holds_no_secret(cls, settings: dict[str, Any] | None) -> dict[str, Any] | None:
        refuse_secrets(settings or {})
        return settings


class Wandb(KeyGroup):
    """Weights & Biases, with `use_wandb=true`."""

    _key = "wandb"

    setup: WandbSetup
