"""The section of the config for Weights & Biases."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from l2hmc.configs.fields import Nullable, Section, Text, as_list, one_of

_Label = Annotated[Text | None, Nullable]


class WandbSetup(Section):
    id: Annotated[Annotated[Text, Field(pattern=r"^\w[\w.-]{0,63}$")] | None, Nullable]
    group: _Label
    tags: Annotated[tuple[Text, ...], BeforeValidator(as_list), Field(max_length=100)]
    mode: Annotated[Annotated[str, one_of("online", "offline", "disabled")] | None, Nullable]
    resume: Annotated[str, one_of("must", "auto", allow="true", never="false")]
    entity: _Label
    project: _Label
    save_code: bool
    sync_tensorboard: bool


class Wandb(Section):
    setup: WandbSetup
