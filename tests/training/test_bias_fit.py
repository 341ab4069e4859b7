"""The fit of the potential, on a walk whose free energy is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from l2hmc.samplers.bias.free_energy import ProposalCounts
from l2hmc.samplers.bias.moves import Attempt
from l2hmc.samplers.bias.potential import LEVELS, Potential, nearest_level

CENTRE, WIDTH, FLAT = -4.0, 0.5, np.zeros(len(LEVELS))
FREE_ENERGY = (LEVELS - CENTRE) ** 2 / (2 * WIDTH**2)


def trained(steps, first=FLAT):
    """The plain levels are Gaussian. A charge leaves its sector above -3.4, and is a quarter of the
    way to the next, which lies 0.76 away, at -2.65."""
    rng, counts, potential = np.random.default_rng(1), ProposalCounts(), Potential(first)
    levels = rng.normal(CENTRE, WIDTH, 200)
    for step in range(steps):
        proposed = CENTRE + 0.9 * (levels - CENTRE) + rng.normal(0, WIDTH * 0.19**0.5, 200)
        chance = np.exp(potential(levels) - potential(proposed))
        accepted = rng.random(200) < chance
        charges = 0.76 * (rng.integers(-1, 2, 200) + np.clip((proposed + 3.4) / 3, 0, 0.5))
        counts.record(Attempt(levels, proposed, chance, np.ones(200)), accepted, charges)
        levels = np.where(accepted, proposed, levels)
        if step % 10 == 9:
            fit = counts.fit(first)
            potential = Potential(fit.potential)
    return fit


def test_it_finds_the_barrier_its_top_and_the_spacing():
    fit = trained(400)
    assert abs(LEVELS[fit.bottom] - CENTRE) < 0.11 and fit.spacing == pytest.approx(0.76)
    assert LEVELS[fit.top] == pytest.approx(-2.3)
    expected = -FREE_ENERGY[np.clip(np.arange(len(LEVELS)), fit.bottom, fit.top)]
    np.testing.assert_allclose(fit.potential, expected, atol=0.35)


def test_levels_not_yet_seen_keep_the_shape_of_the_first_guess():
    first = -FREE_ENERGY * (LEVELS > CENTRE) * 0.5
    counts = ProposalCounts()
    start = np.full(1, CENTRE)
    counts.record(Attempt(start, start, np.ones(1), np.ones(1)), np.ones(1, bool), np.zeros(1))
    fit = counts.fit(first)
    assert fit.top is None
    np.testing.assert_allclose(fit.potential, first, atol=1e-6)


@given(arrays(float, len(LEVELS), elements=st.floats(-40, 0, width=16)), st.floats(allow_nan=False))
def test_a_potential_stays_within_its_values_at_any_level(values, level):
    level = np.array([level])
    assert values.min() - 1e-9 <= Potential(values)(level)[0] <= values.max() + 1e-9
    assert np.isfinite(Potential(values).slope(level)[0])
    assert 0 <= nearest_level(level)[0] < len(LEVELS)


def test_a_local_potential_thins_the_common_levels_and_its_top_can_be_reached():
    counts, seen = ProposalCounts(), np.arange(10, 31)
    counts.tries[seen] = counts.arrivals[seen] = 1e6
    counts.flux[seen[:-1], seen[1:]], counts.flux[seen[1:], seen[:-1]] = 1e5 / np.e, 1e5
    counts.in_sector[seen] = np.where(seen < 29, 1e6, -1e6)[:, None]
    whole, local = counts.fit(FLAT), counts.fit(FLAT, local=True)
    assert (whole.bottom, whole.top, local.top) == (10, 30, 30) and local.bottom in (15, 16)
    np.testing.assert_allclose(whole.potential[seen], 10 - seen, atol=0.01)
    deeper = (whole.potential - local.potential)[[10, 14, 18, 30]]
    np.testing.assert_allclose(deeper, [0, 1.5, 3, 3], atol=0.01)
