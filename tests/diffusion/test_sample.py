import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from l2hmc.configs import DiffusionConfig
from l2hmc.diffusion import sample
from l2hmc.errors import ConfigError
from l2hmc.samplers.diffusion.paths import Diffusion
from support import needs_tensorflow, pull

QUICK = {"train_iters": 2, "samples_per_retrain": 80, "draws": 200, "fit_steps": 300}
QUICK |= {"nchains": 128, "units": (48, 48), "seed": 1}
TINY = {"train_iters": 1, "samples_per_retrain": 6, "fit_steps": 3, "nchains": 4, "seed": 1}

# Centres, weights and widths.
PAIR = (np.array([[-3.0, -2], [3, 2]]), [0.8, 0.2], [0.3, 0.5])
ELL = (np.array([[-3.0, -3], [-3, 3], [3, -3]]), [1 / 3] * 3, [0.3] * 3)
TEN = (np.random.default_rng(0).uniform(-3, 3, (3, 10)), [0.6, 0.3, 0.1], [0.3, 0.4, 0.5])


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


def mixture(centres, weights, widths, **settings):
    """Most seeds lie in the last mode, and the first has only one."""
    dim, widths = centres.shape[1], np.array(widths)

    def log_likelihood(x):
        squares = ((np.asarray(x)[:, None] - centres) ** 2).sum(-1)
        return logsumexp(np.log(weights) - dim * np.log(widths) - squares / (2 * widths**2), 1)

    seeds = np.repeat(centres, [1 + 20 * mode**2 for mode in range(len(centres))], 0)
    seeds += 0.1 * np.random.default_rng(1).normal(size=seeds.shape)
    return DiffusionConfig(log_likelihood, dim, -8, 8, seeds, **QUICK | settings)


def weight_pulls(history, centres, weights, most_error=0.015):
    label = ((history["x"].values[:, :, None] - centres) ** 2).sum(-1).argmin(-1)
    found = [pull(label == mode, weight) for mode, weight in enumerate(weights)]
    assert max(error for _, error in found) < most_error
    return max(distance for distance, _ in found)


@pytest.mark.parametrize(
    ("target", "effort"),
    [
        (PAIR, {}),
        (ELL, {"train_iters": 3}),
        pytest.param(
            TEN,
            {"train_iters": 4, "fit_steps": 500, "samples_per_retrain": 150},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["unequal", "L", "10 dimensions"],
)
@pytest.mark.slow
def test_mode_weights_from_unequal_seeds(target, effort):
    history = sample(mixture(*target, **effort))
    assert history["x"].dims == ("chain", "draw", "dim") and weight_pulls(history, *target[:2]) < 4


def test_those_checks_catch_a_missing_path_weight(monkeypatch):
    propose = Diffusion.propose
    monkeypatch.setattr(Diffusion, "propose", lambda *a: (propose(*a)[0], torch.zeros(128)))
    target = (PAIR[0], [0.5, 0.5], [0.25, 0.8])
    assert weight_pulls(sample(mixture(*target, train_iters=1)), *target[:2]) > 8


@pytest.mark.slow
def test_an_untrained_model_is_slow_but_exact():
    config = mixture(*PAIR, train_iters=0, nsteps=3, nchains=512, diffusion_prob=0.8)
    seeds = np.repeat(PAIR[0], 5, 0) + np.random.default_rng(0).normal(size=(10, 2))
    history = sample(replace(config, initial_samples=seeds, samples_per_retrain=2400, draws=1200))
    assert history.attrs["diffusion_acceptance"] < 0.1 and weight_pulls(history, *PAIR[:2]) < 4


def himmelblau(x):
    return -((x[:, 0] ** 2 + x[:, 1] - 11) ** 2) - (x[:, 0] + x[:, 1] ** 2 - 7) ** 2


def rosenbrock(x):
    return -((1 - x[:, 0]) ** 2) - 100 * (x[:, 1] - x[:, 0] ** 2) ** 2


def in_tensorflow(values):
    import tensorflow as tf

    return tf.constant(values, tf.float32)


@pytest.mark.parametrize(
    ("function", "native"),
    [
        (himmelblau, torch.tensor),
        pytest.param(himmelblau, in_tensorflow, marks=needs_tensorflow),
        (rosenbrock, np.array),
    ],
)
@pytest.mark.slow
def test_moments_in_the_framework_of_the_seeds(function, native):
    # The box cuts Rosenbrock's valley, so a proposal redrawn at the wall would show.
    low, high, seeds = [-5, -4], [5, 4], native([[3.0, 2], [-2.8, 3.1], [-3.8, -3.3], [3.6, -1.8]])

    def checked(x):
        assert type(x) is type(seeds) and x.dtype == seeds.dtype
        assert (abs(np.asarray(x)) <= high).all()
        return function(x)

    history = sample(
        DiffusionConfig(checked, 2, low, high, seeds, **QUICK | {"train_iters": 3}, sigma=0.2)
    )
    assert history.attrs["framework"] == ("tensorflow" if native is in_tensorflow else "pytorch")
    middles = (np.arange(1500) + 0.5) / 750 - 1
    grid = np.stack(np.meshgrid(5 * middles, 4 * middles), -1).reshape(-1, 2)
    density, x = np.exp(function(grid)), history["x"].values
    for powers in ([1, 0], [0, 1], [2, 0], [0, 2], [1, 1]):
        values = np.prod(grid**powers, 1)
        distance, error = pull(np.prod(x**powers, -1), np.average(values, weights=density))
        assert distance < 4 and error < 0.04 * np.cov(values, aweights=density, ddof=0) ** 0.5


def half_normal(x):
    return np.where(x[:, 0] > 0, -(x[:, 0] ** 2) / 2, -np.inf)


def test_minus_infinity_is_a_plain_rejection_and_seeds_are_optional():
    history = sample(DiffusionConfig(half_normal, 1, -9, 9, **QUICK | {"fit_steps": 50}, sigma=1))
    assert history["x"].min() > 0 and pull(history["x"][..., 0], (2 / np.pi) ** 0.5)[0] < 4


@pytest.mark.slow
def test_the_outdir_gets_the_history_and_plots_and_loses_nothing(caplog):
    config = mixture(*PAIR, **TINY, draws=None, outdir="a run", plot_initial=True)
    config = replace(config, nchains=64)
    with caplog.at_level(logging.WARNING):
        history = sample(config)
    assert "weights of distant modes" in caplog.text and history.sizes["draw"] == 6
    assert not np.isin(history["x"], config.initial_samples).all(-1).all(-1).any()
    assert xr.load_dataset("a run/history.h5", engine="h5netcdf").equals(history)
    assert history.equals(sample(replace(config, outdir=None, plot_initial=False)))
    plots = {path.stem: path.read_bytes() for path in Path("a run/plots").glob("*.png")}
    assert set(plots) == {"initial", "model_and_chain"}
    sample(replace(config, bins=5, plot_initial=False))
    assert Path("a run/plots/model_and_chain.png").read_bytes() != plots["model_and_chain"]
    assert Path("a run/history-earlier-1.h5").exists()


def test_every_setting_has_an_effect():
    config = mixture(*PAIR, **TINY, draws=20)
    changes = {"train_iters": 2, "samples_per_retrain": 7, "nsteps": 5, "sigma": 0.1, "seed": 2}
    changes |= {"diffusion_prob": 0.9, "beta_1": 0.1, "beta_2": 0.2, "noise_width": 0.5}
    changes |= {"nchains": 3, "draws": 5, "fit_steps": 9, "units": [7]}
    before = sample(config)["acc"]
    for name, value in changes.items():
        assert not sample(replace(config, **{name: value}))["acc"].equals(before), name


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"initial_samples": np.zeros((4, 3))}, r"shape \[4, 3\], and must be \[n, 2\]"),
        ({"initial_samples": [[0, 0], [9, 0]]}, r"initial_samples\[1\] .* out of bounds"),
        ({"initial_samples": [[0, 0], [1]]}, "no array of numbers"),
        ({"low_bound": [0, 8]}, "not below high_bound=8 in dimension 1"),
        ({"high_bound": [1, 2, 3]}, "give 1 or 2 numbers"),
        ({"high_bound": np.inf, "initial_samples": None}, "give initial_samples"),
        ({"log_likelihood_fn": lambda x: x}, r"must return \[22\]"),
        (
            {"log_likelihood_fn": lambda x: np.where(abs(x[:, 0]) < 2.5, np.nan, 0), "sigma": 2},
            "NaN at",
        ),
        ({"log_likelihood_fn": lambda x: x[:, 0] - np.inf}, "zero at every seed"),
        ({"log_likelihood_fn": 3}, "must be a function"),
        ({"diffusion_prob": 2}, "diffusion_prob=2"),
        ({"draws": 10**9, "nchains": 10**6}, "GB"),
        ({"plot_initial": True}, "without an outdir"),
    ],
)
def test_refusals(change, said):
    with pytest.raises(ConfigError, match=said):
        sample(replace(mixture(*PAIR, **TINY), **change))


NUMBERS = st.floats(-3, 3) | st.sampled_from([np.nan, np.inf, -np.inf, "a", None])
SHAPES = st.recursive(NUMBERS, lambda inner: st.lists(inner, max_size=2), max_leaves=4)


@given(SHAPES | st.just(-4), SHAPES | st.just(4), SHAPES)
def test_any_bounds_and_seeds_give_draws_or_a_refusal(low, high, seeds):
    settings = TINY | {"train_iters": 0, "nsteps": 1}
    try:
        x = sample(DiffusionConfig(lambda x: -(x**2).sum(1), 2, low, high, seeds, **settings))["x"]
    except ConfigError:
        return
    assert (x >= np.array(low)).all() and (x <= np.array(high)).all()
