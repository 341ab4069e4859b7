"""`l2hmc [key=value ...]`: the Hydra app."""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from l2hmc.configs import get_experiment
from l2hmc.configs.compose import (
    clean_override,
    explained_errors,
    from_composed,
    read_overrides,
    read_yaml_text,
    refuse_two_betas,
)
from l2hmc.configs.schema import Config
from l2hmc.configs.validate import replace, shipped
from l2hmc.errors import ConfigError, L2hmcError
from l2hmc.storage.memory import keep_freed_memory

if TYPE_CHECKING:
    from l2hmc.runs.registry import Samplers


def main(arguments: list[str]) -> None:
    if config := composed_config(arguments, sweep=_sweep_job):
        _run(config)


def samplers_alone(config: Config) -> "Samplers":
    """The samplers of one rank's share of a run, which joins no other rank and uses no folder."""
    from l2hmc.experiment import create_experiment

    return create_experiment(replace(config, {"outdir": None}), alone=True)._samplers


def _parser() -> argparse.ArgumentParser:
    """Knows our `--config`, and those of Hydra's flags that we read or that take a value."""
    parser = argparse.ArgumentParser(prog="l2hmc", add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--multirun", "-m", action="store_true")
    for flags in ("--config-path -cp", "--config-dir -cd", "--config-name -cn", "--cfg -c"):
        parser.add_argument(*flags.split())
    parser.add_argument("--package", "-p")
    parser.add_argument("--experimental-rerun")
    parser.add_argument("--info", "-i", nargs="?")
    return parser


def composed_config(
    arguments: list[str], sweep: Callable[[DictConfig], Any] | None = None
) -> Config | None:
    """None if Hydra has done all there is to do: a sweep, or a flag such as --help."""
    parser = _parser()
    parsed, _ = parser.parse_known_intermixed_args(arguments)
    if parsed.multirun and not sweep:
        parser.error("only a run can be swept")
    overrides = [word for file in parsed.config for word in read_overrides(Path(file))]
    typed = [clean_override(word, parsed.multirun) for word in parsed.overrides]
    refuse_two_betas(typed)
    retyped = {word.split("=")[0] for word in typed}
    overrides = [word for word in overrides if word.split("=")[0] not in retyped] + typed
    ours = {"--config", *parsed.config, *(f"--config={file}" for file in parsed.config)}
    flags = [word for word in arguments if word not in ours and word not in parsed.overrides]
    scratch = TemporaryDirectory()
    for flag, folder in (
        ("--config-path", parsed.config_path),
        ("--config-dir", parsed.config_dir),
    ):
        if folder:
            flags += [flag, str(_clean_copy(Path(folder), Path(scratch.name, flag)))]

    if parsed.multirun:  # Hydra's own record of the sweep goes beside the runs
        outdirs = [word.partition("=")[2] for word in overrides if word.startswith("outdir=")]
        overrides += [f"hydra.sweep.dir={d}" for d in outdirs if d != "null" and "${" not in d]

    sys.argv = [sys.argv[0], *overrides, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then reach us, and are printed our way
    found: list[DictConfig] = []

    def keep(composed: DictConfig) -> None:
        found.append(composed)

    task = sweep if sweep and parsed.multirun else keep
    with scratch, explained_errors():
        hydra.main(str(shipped("conf")), "config", version_base="1.3")(task)()
    return from_composed(found[0]) if found else None


def _clean_copy(folder: Path, copy: Path) -> Path:
    """Behind a byte-order mark, Hydra silently overlooks a file's `# @package` line."""
    if not folder.is_dir():
        raise ConfigError(f"there is no config folder {folder}")
    copy.mkdir()
    for path in [*folder.glob("*.yaml"), *folder.glob("*/*.yaml"), *folder.glob("*/*/*.yaml")]:
        with suppress(OSError, ValueError):  # if the run needs this one, Hydra will say so
            text, target = read_yaml_text(path), copy / path.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text, encoding="utf-8")
    return copy


def _sweep_job(composed: DictConfig) -> float:
    """Returns the effective samples of Q a second, which is what a sweeper maximises."""
    config, sweep = from_composed(composed), HydraConfig.get().sweep
    outdir = Path(config.outdir or sweep.dir, str(sweep.subdir))
    summary = _run(replace(config, {"outdir": str(outdir)}))
    summary = [summary, *summary.get("stages", {}).values()][-1]
    sampler = summary["samplers"][summary["verdict"]["sampler"]] if summary["verdict"] else {}
    rate = sampler.get(f"ess_{summary['compared_on']}_per_second")
    return rate["mean"] if rate else 0.0


def _run(config: Config) -> dict[str, Any]:
    keep_freed_memory()
    try:
        return get_experiment(config).run()
    except L2hmcError as error:
        error.show_traceback = config.debug_mode
        raise
