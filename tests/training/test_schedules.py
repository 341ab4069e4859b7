import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l2hmc.configs import get_config
from l2hmc.configs.schema.annealing import DynamicBeta
from l2hmc.errors import ConfigError
from l2hmc.training.schedules import learning_rate
from l2hmc.training.steering import Plateau


def section(**keys):
    return get_config([f"learning_rate.{key}={value}" for key, value in keys.items()]).learning_rate


@pytest.mark.parametrize(
    ("schedule", "after_warm_up"),
    [
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("cosine", [1, 0.8125, 0.4375, 0.25]),
        ("exponential", 0.25 ** np.linspace(0, 1, 4)),
    ],
)
def test_decays_run_from_the_warm_up_to_the_end_value(schedule, after_warm_up):
    config = section(lr_init=1, lr_final=0.25, warmup=2, schedule=schedule)
    assert [learning_rate(config, step, 6) for step in range(6)] == pytest.approx(
        [0.5, 1, *after_warm_up]
    )
    assert [learning_rate(config, step, 2) for step in range(3)] == [0.5, 1, 1]


def test_plateau_waits_cools_down_and_stops_at_its_floor(caplog):
    keys = {"patience": 1, "cooldown": 2, "factor": 0.1, "min_delta": 0.5, "min_lr": 0.05}
    for verbose in (False, True):
        plateau = Plateau(section(schedule="plateau", lr_init=1, verbose=verbose, **keys), {})
        rates = []
        with caplog.at_level(logging.INFO):
            for loss in (9, 8, 7.9, np.nan, 7.8, 8, 8, 8, 8):
                plateau.record(loss)
                rates.append(plateau.lr)
        assert rates == [1, 1, 1, 1, 0.1, 0.1, 0.1, 0.1, 0.05]
        assert caplog.text.count("plateau") == 2 * verbose


def test_the_ladder_advances_holds_and_retreats():
    ladder, rungs = DynamicBeta(3, 1, {}), []
    for second_half in (0, 0, 0, 2, 2, 2, 0):
        ladder.record(1, second_half)
        rungs.append(ladder.rung)
    assert rungs == [1, 2, 2, 2, 1, 1, 2]


@given(st.integers(1, 5), st.integers(0, 2), st.lists(st.floats()))
def test_the_ladder_stays_in_its_range(rungs, patience, losses):
    ladder = DynamicBeta(rungs, patience, {})
    for loss in losses:
        ladder.record(0.0, loss)
        assert 0 <= ladder.rung < rungs


def test_a_list_of_betas_sets_the_eras_unless_it_is_contradicted():
    config = get_config(["annealing_schedule.betas=[2,5]"])
    assert (config.steps.nera, config.annealing_schedule.beta_final) == (2, 5)
    with pytest.raises(ConfigError, match=r"needs steps\.nera=2"):
        get_config(["annealing_schedule.betas=[2,5]", "steps.nera=7"])
