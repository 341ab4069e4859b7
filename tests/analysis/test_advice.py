"""A run whose charge is frozen names the sampler for its theory."""

import pytest

from l2hmc.analysis.advice import advice

FROZEN = {"seconds": 1, "failure": None, "frozen": True, "E": {"mean": 0.08}, "flow_time": 2}


def advised(group="SU3", quarks=None, extent=10, network="equivariant", **samplers):
    shape = [extent] * (2 if group == "U1" else 4)
    record = {"group": group, "quarks": quarks or {}, "latvolume": shape, "network": network}
    return "".join(advice(record | {"boundary": "periodic"}, samplers or {"hmc": FROZEN}))


@pytest.mark.parametrize(
    ("group", "quarks", "first"),
    [
        ("U1", None, "use samplers=[winding]."),
        ("U1", {"kappa": 0.2}, "use network=determinant samplers=[eval], or samplers=[winding]."),
        ("SU3", None, "use network=bias samplers=[eval], or samplers=[tempering]."),
        ("SU3", {"kappa": 0.1}, "use network=bias samplers=[eval]."),
    ],
)
def test_each_theory_has_its_sampler(group, quarks, first):
    assert advised(group, quarks).endswith(first)


def test_it_is_silent_if_the_charge_moves_or_has_no_room_or_the_best_was_used():
    assert advised(eval=FROZEN)
    assert not advised(network="bias", eval=FROZEN)
    assert not advised(hmc=FROZEN, heatbath=FROZEN | {"frozen": False})
    assert not advised(extent=2)


def test_a_run_says_it(make):
    frozen = ["beta=30", "steps.nera=0", "steps.test=20", "dynamics.eps_hmc=0.05"]
    assert "use samplers=[winding]." in make(*frozen).run()["warnings"][-1]
