import numpy as np
import pyerrors
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.signal import lfilter

from l2hmc.analysis import gamma
from l2hmc.analysis.estimate import show
from l2hmc.analysis.gamma import gamma_method


def autoregressive(chains, draws, tau, seed=0):
    memory = (2 * tau - 1) / (2 * tau + 1)
    noise = np.random.default_rng(seed).normal(size=(chains, draws + 1000))
    return lfilter([1], [1, -memory], noise)[:, 1000:]


@pytest.mark.parametrize("tau", [0.5, 3, 25])
def test_one_chain_agrees_with_pyerrors(tau):
    series = autoregressive(1, 20000, tau)
    oracle = pyerrors.Obs([series[0]], ["a"])
    oracle.gamma_method()
    found = gamma_method(series)
    assert found.window == oracle.e_windowsize["a"]
    assert found.mean == pytest.approx({"mean": oracle.value, "error": oracle.dvalue})
    assert found.tau_int == pytest.approx(
        {"mean": oracle.e_tauint["a"], "error": oracle.e_dtauint["a"]}
    )


def test_many_chains_agree_with_pyerrors():
    series = autoregressive(8, 6000, 5)
    oracle = pyerrors.Obs(list(series), [f"a|r{index}" for index in range(8)])
    oracle.gamma_method()
    # pyerrors centres each chain on its own mean, which lowers tau_int slightly.
    assert gamma_method(series).mean["error"] == pytest.approx(oracle.dvalue, rel=0.02)


def test_errors_cover_the_truth():
    found = [gamma_method(autoregressive(16, 800, 10, seed)) for seed in range(200)]
    assert np.std([g.mean["mean"] / g.mean["error"] for g in found]) == pytest.approx(1, abs=0.15)
    pulls = [(g.tau_int["mean"] - 10) / g.tau_int["error"] for g in found]
    assert abs(np.mean(pulls)) < 0.5 and np.std(pulls) == pytest.approx(1, abs=0.25)


def test_chains_of_unequal_length_are_taken_as_they_are():
    lengths = (3000, 1200, 500, 40, 1)
    found = [
        gamma_method(
            [a[:n] for a, n in zip(autoregressive(5, 3000, 6, seed), lengths, strict=True)]
        )
        for seed in range(150)
    ]
    assert np.std([g.mean["mean"] / g.mean["error"] for g in found]) == pytest.approx(1, abs=0.15)
    assert np.mean([g.tau_int["mean"] for g in found]) == pytest.approx(6, rel=0.05)


def test_unevenly_spaced_draws_count_by_their_times():
    kept = np.random.default_rng(0).random(4000) < 0.3
    times = np.full((3, 4000), np.nan)
    for row, own in zip(
        times, (np.arange(4000), np.arange(0, 4000, 4), *kept.nonzero()), strict=True
    ):
        row[: len(own)] = own
    places = np.nan_to_num(times).astype(int)
    found = [
        gamma_method(np.take_along_axis(autoregressive(3, 4000, 8, seed), places, 1), times=times)
        for seed in range(150)
    ]
    assert np.std([g.mean["mean"] / g.mean["error"] for g in found]) == pytest.approx(1, abs=0.15)
    assert np.mean([g.tau_int["mean"] for g in found]) == pytest.approx(8, rel=0.05)


@given(st.lists(st.lists(st.integers(-3, 3), max_size=30), min_size=1, max_size=5))
def test_any_ragged_series_gives_its_plain_mean_or_none(chains):
    if found := gamma_method(chains).mean:
        assert found["mean"] == pytest.approx(np.concatenate(chains).mean(), abs=1e-12)
        assert 0 <= found["error"] < np.inf


def test_thinning_divides_tau_int():
    found = gamma_method(autoregressive(8, 40000, 40)[:, ::10]).tau_int
    assert abs(found["mean"] - 4) < 3 * found["error"]


def test_chains_that_disagree_have_no_tau_int_and_a_wide_error():
    found = gamma_method(autoregressive(8, 500, 1) + 5 * np.arange(8)[:, None])
    assert found.tau_int is None and found.mean["error"] > 4


def test_reading_in_blocks_changes_nothing(monkeypatch):
    series = autoregressive(7, 300, 2)
    whole = gamma_method(series, np.square)
    monkeypatch.setattr(gamma, "_BLOCK_VALUES", 700)
    assert gamma_method(series, np.square).mean == pytest.approx(whole.mean)


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=30), elements=st.integers(-3, 3))
)
def test_any_short_series_gives_finite_estimates_or_none(series):
    found = gamma_method(series)
    for value in (found.mean, found.tau_int):
        assert value is None or (np.isfinite(value["mean"]) and value["error"] >= 0)


@pytest.mark.parametrize(
    ("mean", "error", "text"),
    [(0.912361, 1.23e-4, "0.91236(12)"), (14.26, 1.34, "14.3(1.3)"), (4251, 321, "4250(320)")],
)
def test_estimates_show_two_digits_of_their_error(mean, error, text):
    assert show({"mean": mean, "error": error}) == text
