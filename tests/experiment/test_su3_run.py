import numpy as np
import pytest
import xarray as xr

from l2hmc.analysis.flow import flow_figures
from l2hmc.configs import get_config
from l2hmc.errors import ConfigError
from l2hmc.kernels.cpu.engine import CpuEngine
from l2hmc.kernels.portable import PortableEngine
from support import SU3, assert_same_histories, histories


@pytest.mark.slow
def test_a_thinned_flow_is_recorded_resumed_and_summarised(make, framework, capsys):
    settings = [*SU3, f"framework={framework}", "flow.every=3", "flow.time=0.5", "steps.test=30"]
    settings += [
        "annealing_schedule.beta_final=6",
        "steps.nera=1",
        "dynamics.nleapfrog=1",
        "dynamics.eps_hmc=0.1",
        "nchains=2",
    ]
    summary = make(*settings, "outdir=whole").run()
    hmc = histories("whole")["hmc"]
    assert np.array_equal(np.isfinite(hmc["intQ"][0]), np.arange(30) % 3 == 0)
    assert hmc["flow_E"].dims == ("chain", "draw", "flow_time") and hmc["flow_time"][-1] == 0.5
    np.testing.assert_equal(hmc["flow_E"][..., -1].values, hmc["E"].values)
    np.testing.assert_equal(np.round(hmc["Q"].values) + 0.0, hmc["intQ"].values + 0.0)
    np.testing.assert_allclose(hmc["flow_Q"][:, ::3, 0], hmc["sinQ"][:, ::3])
    assert (
        summary["compared_on"] == "E"
        and "compared on the energy density E after" in capsys.readouterr().out
    )
    assert summary["samplers"]["hmc"]["E"]["mean"] == pytest.approx(hmc["E"].mean())

    make(*settings, "outdir=parts", "steps.test=11").run()
    make(*settings, "outdir=parts").run()
    assert_same_histories("whole", "parts")


def test_t0_and_the_susceptibility_of_a_known_curve():
    times = np.linspace(0, 2, 21)
    scatter = 1 + 0.1 * np.random.default_rng(0).normal(size=(4, 400, 1))
    curve = xr.DataArray(
        scatter * 0.2 / np.maximum(times, 0.1), dims=("chain", "draw", "flow_time")
    )
    history = xr.Dataset(
        {"flow_E": curve, "E": curve[..., -1]},
        {"flow_time": times},
        {"latvolume": [2] * 4, "group": "SU3"},
    )
    found = flow_figures(history, {"mean": 1.6, "error": 0.16})
    assert found["t0"]["error"] == pytest.approx(1.5 * 0.1 / 40, rel=0.15)
    assert abs(found["t0"]["mean"] - 1.5) < 3 * found["t0"]["error"]
    assert found["chi_top_rounded"] == pytest.approx({"mean": 0.1, "error": 0.01})
    assert flow_figures(history.isel(flow_time=slice(10)), None)["t0"] is None


def test_the_group_sets_its_defaults_and_refuses_what_it_lacks():
    config = get_config(["dynamics.group=su(3)", "dynamics.latvolume=4x4x4x8", "action=DBW2"])
    assert (config.precision, config.start, config.c1) == ("float64", "cold", -1.4088)
    for overrides, said in [
        (["experiment=su3", "start=exact"], "SU3 has cold and hot"),
        (["experiment=su3", "dynamics.latvolume=[4,4]"], "needs 4 extents"),
        (["c1=-0.331"], "no effect on dynamics.group=U1"),
    ]:
        with pytest.raises(ConfigError, match=said):
            get_config(overrides)


def test_kernels_chooses_the_engine(make):
    engines = [type(make(*SU3, f"kernels={on}").simulation.lattice.engine) for on in (True, False)]
    assert engines == [CpuEngine, PortableEngine]
