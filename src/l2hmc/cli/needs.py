"""`python -m l2hmc.cli.needs [ARGUMENTS]` prints what that command of l2hmc needs installed."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import StringIO

from l2hmc.cli.commands import command_of
from l2hmc.cli.settings import composed_config
from l2hmc.configs.schema.config import Config
from l2hmc.errors import L2hmcError

_OF_A_BACKEND = {"mpi": "mpi", "horovod": "mpi", "deepspeed": "deepspeed"}
_DECIDING_KEYS = ("framework", "backend", "use_wandb", "init_aim", "use_tb")


def _of_a_config(config: Config) -> Iterator[str]:
    yield "torch" if config.framework == "pytorch" else "tensorflow"
    trackers = {"wandb": config.use_wandb, "aim": config.init_aim, "tensorboard": config.use_tb}
    yield from (extra for extra, used in trackers.items() if used)
    if config.backend in _OF_A_BACKEND:
        yield _OF_A_BACKEND[config.backend]


def _single_runs(words: list[str]) -> Iterator[list[str]]:
    """Runs that together need what a sweep does."""
    if not {"-m", "--multirun"} & set(words):
        yield words
        return
    plain = [word for word in words if not word.startswith(("-m", "--multirun", "hydra."))]
    fixed = [word for word in plain if "," not in word and "(" not in word]
    swept = [word.split("=") for word in plain if word not in fixed]
    choices = [f"{w[0]}={a}" for w in swept if w[0] in _DECIDING_KEYS for a in w[-1].split(",")]
    yield from [[*fixed, choice] for choice in choices] or [fixed]


def needs(arguments: list[str]) -> set[str]:
    """The names of extras, and "torch". A mistake in the arguments is left to the command."""
    command, arguments = command_of(arguments)
    if command not in ("run", "check", "plan"):
        return {"site"} if command == "report" else set()
    plugins = {"sweep=optuna": "optuna", "launcher=": "submitit"}
    found = {extra for start, extra in plugins.items() for w in arguments if w.startswith(start)}
    dropped = (*plugins, "budget=", "target_error=", "betas=", "rank_gb=")
    words = [word for word in arguments if not word.startswith(dropped)]
    for run in _single_runs(words):
        with suppress(L2hmcError), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            if config := composed_config(run):
                found.update(_of_a_config(config))
    return found


if __name__ == "__main__":
    print(*sorted(needs(sys.argv[1:])))
