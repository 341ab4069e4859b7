"""`l2hmc plan [budget=STEPS] [target_error=E] [betas=B,B] [rank_gb=G] [key=value ...]`

It says what a run takes. It proposes a split if one rank would need more than `rank_gb` of memory,
or than this machine has. With `betas` it proposes a lattice for each, of the size that the run's
own has at the first.
"""

import time
from typing import Annotated

import psutil
from pydantic import BeforeValidator, Field

from l2hmc.cli.arguments import names
from l2hmc.cli.run import print_notices
from l2hmc.cli.settings import composed_config
from l2hmc.configs.schema.fields import Beta, PositiveCount, Real, Section
from l2hmc.configs.schema.problems import validate_section
from l2hmc.configs.schema.stages import stage_configs
from l2hmc.experiment import samplers_alone
from l2hmc.preflight.equal_volumes import equal_volume_lines
from l2hmc.preflight.plan import budget_lines, prediction_lines
from l2hmc.preflight.splitting import one_part, proposed_split, split_line
from l2hmc.storage.limits import memory_limit
from l2hmc.storage.memory import keep_freed_memory


class _Goals(Section):
    budget: PositiveCount | None = None
    target_error: Annotated[Real, Field(ge=1e-9)] = 0.01
    rank_gb: Annotated[Real, Field(gt=0)] | None = None
    betas: Annotated[tuple[Beta, ...], BeforeValidator(names), Field(max_length=100)] = ()


def main(arguments: list[str]) -> None:
    if {"--help", "-h"} & set(arguments):
        print(__doc__.replace("`", ""), "It takes the keys of a run: see l2hmc --help.", sep="\n")
        return
    own = [word for word in arguments if word.partition("=")[0] in _Goals.model_fields]
    goals = validate_section(_Goals, "plan", dict(word.partition("=")[::2] for word in own))
    if not (config := composed_config([word for word in arguments if word not in own])):
        return
    print_notices(config)
    keep_freed_memory()
    if goals.betas:
        print(*equal_volume_lines(config, goals.betas), sep="\n")
        return
    started = psutil.Process().create_time()
    for name, stage in stage_configs(config).items() if config.stages else [("", config)]:
        prefix = f"{name}: " if name else ""
        stage = proposed_split(stage, 1e9 * goals.rank_gb if goals.rank_gb else memory_limit())
        for line in budget_lines(stage, goals.budget):
            print(prefix + line, flush=True)
        if stage.split > 1:
            print(prefix + split_line(stage), flush=True)
            stage = one_part(stage)
        samplers, ranks = samplers_alone(stage), stage.ranks or 1
        for line in prediction_lines(samplers, ranks, goals.target_error, time.time() - started):
            print(prefix + line, flush=True)
        started = time.time()
