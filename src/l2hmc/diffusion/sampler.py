"""Adapt, freeze, then draw."""

import logging
import math
import secrets
import time
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from l2hmc.analysis.gamma import gamma_method
from l2hmc.configs.scripts.diffusion import DiffusionConfig
from l2hmc.diffusion.chains import COLUMNS, MixedChains
from l2hmc.diffusion.target import Target
from l2hmc.errors import ConfigError
from l2hmc.storage.columns import Row
from l2hmc.storage.files import explained, move_aside, save_figure
from l2hmc.storage.history import HistoryWriter, as_dataset
from l2hmc.storage.limits import memory_limit

_log = logging.getLogger(__name__)

_PLOTTED_PROPOSALS, _MOST_PLOTTED_ROUNDS = 4096, 256
_MIN_JUMPS_A_CHAIN = 5


def sample(config: DiffusionConfig) -> xr.Dataset:
    """`x` over (chain, draw, dim), all from the frozen final model."""
    started, draws = time.perf_counter(), config.draws or config.samples_per_retrain
    _check_memory(config, draws)
    seed = secrets.randbits(63) if config.seed is None else config.seed
    rng = np.random.default_rng(seed)
    target = Target(config, rng)
    outdir = None if config.outdir is None else Path(config.outdir).expanduser()
    if outdir:
        with explained("use the outdir", outdir):
            outdir.mkdir(parents=True, exist_ok=True)
    chains = MixedChains(config, target, rng)

    seen: list[np.ndarray] = []
    for refit in range(config.train_iters):
        probability = config.diffusion_prob if refit else 0.0
        seen += [chains.step(probability)["x"].T for _ in range(config.samples_per_retrain)]
        chains.fit(np.concatenate(seen), refit + 1)
        if outdir and config.plot_initial and not refit:
            _plot(config, chains, np.stack(seen, 1), outdir / "plots" / "initial")
    for _ in range(math.ceil(config.samples_per_retrain / 4)):
        chains.step(config.diffusion_prob)

    adapted, calls = time.perf_counter(), target.calls
    rows = [chains.step(config.diffusion_prob) for _ in range(draws)]
    attrs: dict[str, Any] = {"seed": seed, "framework": target.framework}
    attrs |= {"adaptation_seconds": adapted - started, "seconds": time.perf_counter() - adapted}
    attrs |= {"adaptation_calls": calls, "calls": target.calls - calls} | _statistics(config, rows)
    history = as_dataset(COLUMNS, rows, attrs)
    if outdir:
        _write(outdir / "history.h5", rows, attrs)
        _plot(config, chains, history["x"].values, outdir / "plots" / "model_and_chain")
    return history


def _check_memory(config: DiffusionConfig, draws: int) -> None:
    kept = 4 * (config.train_iters * config.samples_per_retrain + draws) + 8 * config.nsteps
    widest = max(*config.units, config.dim)
    needed = 8 * kept * config.nchains * (config.dim + 3) + 32 * widest * sum(config.units)
    if needed > memory_limit():
        raise ConfigError(
            f"this needs about {needed / 1e9:.3g} GB of {memory_limit() / 1e9:.3g}: "
            "lower nchains, draws, samples_per_retrain, train_iters or units"
        )


def _statistics(config: DiffusionConfig, rows: list[Row]) -> dict[str, Any]:
    """Of each coordinate; NaN where the data support no figure."""
    found = [gamma_method(series) for series in np.stack([row["x"] for row in rows], -1)]
    jumps = [row["acc"].mean() for row in rows if row["diffusion"]]
    if config.diffusion_prob and sum(jumps) < _MIN_JUMPS_A_CHAIN:
        _log.warning(
            "a chain took only %.1f of the model's proposals, so the weights of distant modes are "
            "still those of the seeds. Raise train_iters, fit_steps or draws.",
            sum(jumps),
        )
    return {
        "diffusion_acceptance": float(np.mean(jumps)) if jumps else math.nan,
        "mean": np.array([g.mean["mean"] if g.mean else math.nan for g in found]),
        "mean_error": np.array([g.mean["error"] if g.mean else math.nan for g in found]),
        "tau_int": np.array([g.tau_int["mean"] if g.tau_int else math.nan for g in found]),
    }


def _write(path: Path, rows: list[Row], attrs: dict[str, Any]) -> None:
    writer = HistoryWriter(path, 0, COLUMNS, attrs)
    for row in rows:
        writer.append(row)
    writer.flush()
    writer.close()


def _plot(config: DiffusionConfig, chains: MixedChains, x: np.ndarray, stem: Path) -> None:
    from l2hmc.figures.diffusion import model_and_chain  # matplotlib is slow to import

    rounds = range(min(math.ceil(_PLOTTED_PROPOSALS / config.nchains), _MOST_PLOTTED_ROUNDS))
    rng = np.random.default_rng(0)  # its own, so that plotting changes no draw
    proposals = np.concatenate([chains.from_model(rng)[0] for _ in rounds])
    for earlier in stem.parent.glob(f"{stem.name}.p[nd][gf]"):
        move_aside(earlier)
    save_figure(model_and_chain(proposals, x, config.bins), stem)
