"""The warnings before a run: on keys that it does not use, and on a disk that is too small."""

import math
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.idle import idle_keys, idle_warnings
from l2hmc.configs.schema.keys import among, show
from l2hmc.configs.schema.stages import stage_configs
from l2hmc.configs.schema.validate import flat_values, replace
from l2hmc.runs.resuming import ARCHITECTURE_KEYS, shift_keys


def notices(asked: Config, settled: Config, backend: str | None) -> list[str]:
    """`settled` is the config that runs: `asked`, with the architecture that `load` brings."""
    values, used = flat_values(asked), flat_values(settled)
    typed = {key: value for key, value in values.items() if key in asked._origin.typed}
    reasons = idle_keys(settled, backend)
    lines = list(asked._origin.notices)
    if settled.outdir and Path(settled.outdir, "multirun.yaml").is_file():
        lines.append(
            f"{settled.outdir} holds a sweep, and this is one run: a sweep goes on with -m"
        )
    for key, work in (("steps.test", "made more draws"), ("steps.nera", "trained for longer")):
        if values[key] < used[key]:
            lines.append(
                f"{key}={values[key]} has no effect, because this run has {work}: it keeps "
                f"{key}={used[key]}. For a shorter run, choose another outdir"
            )
    if settled.stages:
        reasons, of_stages = _idle_in_every_stage(settled, backend)
        lines += of_stages
    for key in typed if settled.load else ():
        if among(key, ARCHITECTURE_KEYS) and typed[key] != used[key]:
            reasons[key] = f", because load brings {key}={show(used[key])}"
    return [*lines, *idle_warnings(typed, reasons)]


def _idle_in_every_stage(config: Config, backend: str | None) -> tuple[dict[str, str], list[str]]:
    """The top-level keys that no stage uses, and the warnings on each stage's own keys."""
    unused, lines = [], []
    for name, stage in _as_they_run(config):
        reasons, values = idle_keys(stage, backend), flat_values(stage)
        own = {key: value for key, value in values.items() if key in stage._origin.typed}
        lines += [f"in stage {name}, {line}" for line in idle_warnings(own, reasons)]
        unused.append(reasons | dict.fromkeys(own, ", because each stage sets or ignores it"))
    return {key: why for key, why in unused[0].items() if all(key in u for u in unused)}, lines


def _as_they_run(config: Config) -> Iterator[tuple[str, Config]]:
    load, shift = config.load, None
    for name, stage in stage_configs(config).items():
        shift = shift or shift_keys(stage)
        yield name, replace(stage, {"load": load, **shift})
        load = name


def disk_warnings(config: Config, outdir: Path) -> Iterator[str]:
    if not (every := config.save_gauge.every):
        return
    shape, reals = config.dynamics.latvolume, config.group.link_width
    size = len(shape) * math.prod(shape) * reals * np.dtype(config.dtype).itemsize
    files = len(config.measured()) * config.eval_chains * math.ceil(config.steps.test / every)
    with suppress(OSError):
        files -= sum(1 for _ in outdir.glob("*/gauge/chain*"))
        free = shutil.disk_usage(next(p for p in (outdir, *outdir.parents) if p.exists())).free
        if files * size > free:
            yield (
                f"the gauge files will need {files * size / 1e9:.3g} GB, and the disk has "
                f"{free / 1e9:.3g} GB free: raise save_gauge.every, or set it to 0"
            )
