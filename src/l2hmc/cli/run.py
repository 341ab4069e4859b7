"""`l2hmc [key=value ...]`: the Hydra app."""

import os
import sys
from pathlib import Path

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from l2hmc.configs import get_experiment
from l2hmc.configs.compose import clean_override, explained_errors, from_composed
from l2hmc.configs.validate import replace, shipped
from l2hmc.errors import L2hmcError


def job(composed: DictConfig) -> float:
    """Returns the effective samples of Q a second, which is what a sweeper maximises."""
    config, launch = from_composed(composed), HydraConfig.get()
    if launch.mode == RunMode.MULTIRUN:
        outdir = Path(config.outdir or launch.sweep.dir, str(launch.sweep.subdir))
        config = replace(config, {"outdir": str(outdir)})
    try:
        samplers = get_experiment(config).run()["samplers"]
    except L2hmcError as error:
        error.show_traceback = config.debug_mode
        raise
    rate = (samplers.get("eval") or samplers.get("hmc") or {}).get("ess_Q_per_second")
    return rate["mean"] if rate else 0.0


def main(arguments: list[str]) -> None:
    parsed = get_args_parser().parse_intermixed_args(arguments)
    flags = [word for word in arguments if word not in parsed.overrides]
    overrides = [clean_override(word, parsed.multirun) for word in parsed.overrides]
    sys.argv = [sys.argv[0], *overrides, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then reach us, and are printed our way
    with explained_errors():
        hydra.main(str(shipped("conf")), "config", version_base="1.3")(job)()
