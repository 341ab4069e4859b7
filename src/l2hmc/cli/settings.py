"""From a command line to a config, through Hydra."""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig

from l2hmc.configs.compose.presets import (
    explained_errors,
    key_of,
    preset_sources,
    request_of,
    word_sources,
)
from l2hmc.configs.compose.request import Request, Source
from l2hmc.configs.compose.words import clean_override, read_overrides
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.defaults import shipped
from l2hmc.configs.schema.tracking import refuse_secrets
from l2hmc.configs.schema.validate import replace
from l2hmc.configs.schema.yaml_files import as_typed, explained_reading, read_yaml_text
from l2hmc.errors import ConfigError, L2hmcError
from l2hmc.storage.config_text import config_text
from l2hmc.storage.folder import read_small_file

Job = Callable[[Config], Any]


def _parser() -> argparse.ArgumentParser:
    """Knows our own flags, and those of Hydra's that we read or that take a value."""
    parser = argparse.ArgumentParser(prog="l2hmc", add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--help", "-h", action="store_true")
    for flags in ("--config-path -cp", "--config-dir -cd", "--config-name -cn", "--cfg -c"):
        parser.add_argument(*flags.split())
    parser.add_argument("--package", "-p")
    parser.add_argument("--experimental-rerun")
    parser.add_argument("--info", "-i", nargs="?")
    return parser


def composed_config(arguments: list[str], sweep: Job | None = None) -> Config | None:
    """None if all there is to do has been done: a sweep, or a flag such as --help."""
    parser = _parser()
    parsed, _ = parser.parse_known_intermixed_args(arguments)
    if parsed.help:
        from l2hmc.cli.help import print_help

        print_help([word for word in parsed.overrides if "=" not in word])
        return None
    if parsed.multirun and not sweep:
        parser.error("only a run can be swept")
    files = [read_overrides(Path(file).expanduser()) for file in parsed.config]
    typed = [clean_override(word, parsed.multirun) for word in parsed.overrides]
    retyped = {word.partition("=")[0] for word in typed}
    overrides = [word for file in files for word in file if key_of(word) not in retyped] + typed
    with explained_errors():
        sources = [source for words in (*files, typed) for source in word_sources(words)]

    ours = ["--config", *parsed.config, *(f"--config={file}" for file in parsed.config)]
    flags = [word for word in arguments if word not in ours and word not in parsed.overrides]
    # Hydra would print its own tree, which lacks stored settings and the defaults of SU(N).
    shows = flags in (["--cfg", "job"], ["-c", "job"], ["--cfg=job"])
    found, finished = list[Request](), list[Any]()

    def task(composed: DictConfig) -> Any:
        if sweep and parsed.multirun:
            finished.append(sweep(_job_config(composed, sources, typed)))
            return finished[-1]
        return found.append(_request(composed, sources))

    submits = parsed.multirun and bool(parsed.config_path or parsed.config_dir)
    with _scratch_folder(submits) as scratch, explained_errors():
        for flag in ("--config-path", "--config-dir"):
            if folder := getattr(parsed, flag[2:].replace("-", "_")):
                flags += [flag, str(_clean_copy(Path(folder), Path(scratch, flag)))]
        if parsed.multirun:
            overrides += _sweep_folder(overrides)
        sys.argv = [sys.argv[0], *overrides, *([] if shows else flags)]
        os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then reach us, and are printed our way
        with _record_kept_if_refused(overrides if parsed.multirun else [], finished):
            hydra.main(str(shipped("conf")), "config", version_base="1.3")(task)()
    config = found[0].config() if found else None
    if config and shows:
        print(config_text(config.to_dict()), end="")
    return None if shows else config


@contextmanager
def _scratch_folder(for_jobs: bool) -> Iterator[Path]:
    """A sweep's jobs may read it on other machines, and even after this command was stopped."""
    folder = Path(mkdtemp(prefix=".l2hmc-configs-", dir=Path.cwd() if for_jobs else None))
    try:
        yield folder
    finally:
        if not (for_jobs and isinstance(sys.exception(), KeyboardInterrupt)):
            shutil.rmtree(folder)


@contextmanager
def _record_kept_if_refused(overrides: list[str], finished: list[Any]) -> Iterator[None]:
    """Hydra writes multirun.yaml before any job can be refused."""
    words = [word for word in overrides if key_of(word) == "hydra.sweep.dir"]
    if not words:
        yield
        return
    record = Path(str(OverridesParser.create().parse_override(words[-1]).value()), "multirun.yaml")
    earlier = read_small_file(record) if record.is_file() else None
    try:
        yield
    except (L2hmcError, HydraException):
        with suppress(OSError):
            if earlier is not None and not finished:
                record.write_bytes(earlier)
            elif not finished and not any(record.parent.glob("*/checkpoint.h5")):
                record.unlink()
                record.parent.rmdir()
        raise


def _request(composed: DictConfig, sources: list[Source]) -> Request:
    job = HydraConfig.get()
    presets = preset_sources(job.job.config_name or "config", job.overrides.task)
    return request_of(composed, [*presets, *sources])


def _is_swept(word: str) -> bool:
    return OverridesParser.create().parse_override(word).is_sweep_override()


def _sweep_folder(overrides: list[str]) -> list[str]:
    """The override that puts Hydra's own record of a sweep beside its runs."""
    for word in overrides:  # that record is written before any job is validated
        if key_of(word).startswith("wandb.setup.settings"):
            refuse_secrets([key_of(word).rpartition(".")[2], *re.findall(r"(\w+)\s*:", word)])
    outdirs = [word for word in overrides if key_of(word) == "outdir" and not _is_swept(word)]
    folders = [word.partition("=")[2] for word in outdirs if "${" not in word]
    return [f"hydra.sweep.dir={folder}" for folder in folders if folder not in ("null", "")]


def _job_config(composed: DictConfig, sources: list[Source], typed: list[str]) -> Config:
    from l2hmc.cli.sweep_folders import job_config

    job = HydraConfig.get()
    params = {key_of(key) for key in job.sweeper.get("params") or ()}
    keys = params | {key_of(word) for word in typed if _is_swept(word)}
    words = [word for word in job.overrides.task if key_of(word) in keys]
    request = _request(composed, [*sources[:-1], _joined(sources[-1], word_sources(words)[0])])
    if job.sweep.subdir != ".":  # the user has named the folders
        config = request.new_run()
        outdir = Path(config.outdir or job.sweep.dir, str(job.sweep.subdir))
        return replace(config, {"outdir": str(outdir)})
    swept = {key_of(word): word.partition("=")[2] for word in words}
    return job_config(request, swept, Path(job.sweep.dir), job.job.num)


def _joined(first: Source, second: Source) -> Source:
    return first._replace(keys={*first.keys, *second.keys})


def _clean_copy(folder: Path, copy: Path) -> Path:
    """A copy that Hydra reads as typed. Behind a byte-order mark it overlooks `# @package`."""
    if not folder.is_dir():
        raise ConfigError(f"there is no config folder {folder}")
    copy.mkdir()
    for path in [*folder.glob("*.yaml"), *folder.glob("*/*.yaml"), *folder.glob("*/*/*.yaml")]:
        target = copy / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        # If the run needs a file that cannot be read, Hydra will say so.
        with suppress(ConfigError), explained_reading(path):
            text = read_yaml_text(path)
            target.write_text(text, encoding="utf-8")
            target.write_text(_preset_as_typed(text, target.parent.relative_to(copy)), "utf-8")
    return copy


def _preset_as_typed(text: str, group: Path) -> str:
    header = re.search(r"\A(?:\s*#.*\n)*?\s*#\s*@package\s+(\S+)", text)
    package = header[1].replace("_global_", "") if header else ".".join(group.parts)
    body = as_typed(text, lambda key: Config._is_text(f"{package}.{key}".lstrip(".")))
    return f"# @package {header[1]}\n{body}" if header else body
