"""The split that a lattice needs, and the part that one rank then has."""

import math
from contextlib import suppress

from l2hmc.build.theory import partition_of
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.validate import replace
from l2hmc.errors import ConfigError
from l2hmc.preflight.memory import MemoryEstimate


def proposed_split(config: Config, most_bytes: float) -> Config:
    """With its own split, or else the smallest even one that leaves a rank at most this much."""
    if (
        config.split > 1
        or config.group.abelian
        or MemoryEstimate(config).needed_bytes() <= most_bytes
    ):
        return config
    changed = replace(config, {"split": 2, "ranks": None})  # it refuses what cannot be split
    for split in range(2, math.prod(config.dynamics.latvolume[:2]) + 1):
        with suppress(ConfigError):
            partition = partition_of(own := changed.model_copy(update={"split": split}))
            is_even = not any(
                a % n for a, n in zip(partition.periods, partition.counts, strict=True)
            )
            if is_even and MemoryEstimate(own).needed_bytes() <= most_bytes:
                ranks = {"ranks": split * config.rank_groups, "nchains": config.eval_chains}
                return replace(config, {"split": split} | ranks)
    raise ConfigError(f"no split of this lattice leaves a rank under {most_bytes / 1e9:.3g} GB")


def split_line(config: Config) -> str:
    partition = partition_of(config)
    counts, sites = partition.counts, "x".join(str(len(held)) for held in partition.held())
    return (
        f"split={config.split}: {counts[0]} ranks along time and {counts[1]} along x. Each holds "
        f"{sites} sites, and needs about {MemoryEstimate(config).needed_bytes() / 1e9:.2g} GB. "
        "The figures below are those of one such part, with no messages."
    )


def one_part(config: Config) -> Config:
    """An unsplit run on a lattice of about the size of one rank's part."""
    extents = [max(len(held) + len(held) % 2, 4) for held in partition_of(config).held()]
    changes: dict[str, object] = {
        "dynamics.latvolume": extents,
        "split": 1,
        "ranks": config.rank_groups,
    }
    changes |= {"start": None} if config.starts_from_a_file else {}
    return replace(config, changes | {"wilson_loops.max_r": None, "wilson_loops.max_t": None})
