"""Figures that would mislead are withheld or explained."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from l2hmc.analysis.summary import summarise_run
from l2hmc.analysis.table import closing_text
from l2hmc.errors import L2hmcError
from l2hmc.report.verdict import verdict
from support import SMALL, SU3


def test_a_sampler_that_accepts_nothing_fails_and_gives_no_estimate(command, capsys):
    stuck = [
        *SU3,
        "steps.nera=0",
        "steps.test=30",
        "nchains=2",
        "dynamics.eps_hmc=1.5",
        "start=hot",
    ]
    with pytest.raises(L2hmcError, match=r"HMC FAILED.*Lower dynamics\.eps_hmc from 1\.5"):
        command(*SMALL, *stuck, "outdir=run")
    said, summary = capsys.readouterr().out, json.loads(Path("run/summary.json").read_text())
    assert said.index("FAILED") < said.index("plaquette") and "0.0000" not in said
    assert (
        '"error"' not in json.dumps(summary)
        and "accepted next to nothing" in summary["warnings"][0]
    )
    assert next(iter(verdict(summary).values())).startswith("No. HMC FAILED")


def summary_of(charge, every=1, flow_time=1.0, exact=None, plaquette=0.5):
    rng, flowed = np.random.default_rng(0), np.arange(charge.shape[1]) % every == 0
    energy = np.where(flowed, 1 + 0.01 * rng.normal(size=charge.shape), np.nan)
    charge, plaqs = np.where(flowed, charge, np.nan), rng.normal(size=charge.shape)
    columns = {"plaqs": plaquette + 0.01 * (plaqs - plaqs.mean()), "Q": charge, "E": energy}
    history = xr.Dataset({k: (("chain", "draw"), a) for k, a in columns.items()})
    history = history.assign(
        intQ=history["Q"].round(), flow_E=history["E"].expand_dims(flow_time=[flow_time], axis=2)
    )
    history.attrs = {"flow_every": every, "latvolume": [4] * 4, "group": "SU3"}
    stages = {"train": {"seconds": 0}, "hmc": {"seconds": 1.0, "force_evals": 1}}
    stages["hmc"] |= {"label": "HMC", "tabled": {}}
    record = {"stages": stages, "exact": exact or {}, "skipped_steps": 0, "name": None, "beta": 6}
    theory = {"effective_c1": 0.0, "group": "SU3", "latvolume": [4] * 4, "is_wilson": True}
    return summarise_run(record | theory | {"boundary": "periodic"}, {"hmc": history})


CHARGES = np.random.default_rng(1).integers(-2, 3, (4, 2000)).astype(float)


def test_both_squares_of_the_charge_are_given():
    sharp, shrunk = summary_of(0.98 * CHARGES), summary_of(0.8 * CHARGES)
    found, text = shrunk["samplers"]["hmc"], closing_text("", shrunk)
    assert found["Q2_unrounded"]["mean"] == pytest.approx(0.64 * found["Q2"]["mean"])
    assert "<Q^2>, Q rounded" in text and "<Q^2>, Q unrounded" in text
    assert "not near integers" in shrunk["warnings"][0] and not sharp["warnings"]


def test_the_table_has_a_column_of_exact_values_only_if_some_are_known():
    assert "exact" in closing_text("", summary_of(CHARGES, exact={"plaqs": 0.5, "Q2": 2.0}))
    assert "exact" not in closing_text("", summary_of(CHARGES))


def test_a_tau_int_at_the_floor_of_flow_every_is_a_bound():
    fast, slow = summary_of(CHARGES, every=5), summary_of(CHARGES.repeat(40, 1)[:, :9000], every=5)
    assert 2.5 < fast["samplers"]["hmc"]["tau_int_below"]["Q"] < 3.2
    assert "unresolved: <" in closing_text("", fast) and "Lower flow.every" in fast["warnings"][0]
    assert "Q" not in slow["samplers"]["hmc"]["tau_int_below"]


def test_nothing_is_called_flowed_without_a_flow(make):
    assert "flowed" not in closing_text("", summary_of(CHARGES, flow_time=0))
    history = make(*SU3, "flow.time=0", "nchains=1").evaluate("hmc", eval_steps=1)
    assert not any("after the flow" in history[name].long_name for name in history)


@pytest.mark.parametrize(
    ("charge", "pull", "answer"),
    [
        (CHARGES, 1, "Yes."),
        (CHARGES, 3.6, "Doubtful."),
        (CHARGES, 5, "No."),
        (CHARGES.repeat(150, 1)[:, :2000], 1, "Probably."),
    ],
)
def test_the_verdict_is_as_sure_as_the_data(charge, pull, answer):
    found = summary_of(charge)["samplers"]["hmc"]
    exact = {"plaqs": 0.5 + pull * found["plaqs"]["error"], "Q2": found["Q2"]["mean"]}
    said = next(iter(verdict(summary_of(charge, exact=exact)).values()))
    assert said.startswith(answer) and ("too short" in said) == (answer == "Probably.")
