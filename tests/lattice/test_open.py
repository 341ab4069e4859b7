"""Open boundaries in time, against formulas that are written out in NumPy."""

import json
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

from l2hmc import lattice as public
from l2hmc import quarks
from l2hmc.cli import convert, measure, plan
from l2hmc.cli.check import main as check
from l2hmc.errors import ConfigError
from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.groups import GROUPS
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.paths import rectangle
from l2hmc.lattice.static_loops import LoopSettings, static_loops
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.observables.standard import built_in
from l2hmc.ops.numpy import NumpyOps
from quark_reference import reference
from support import FRAMEWORKS, GAUGE_FILES, agrees, histories, needs_gauge_files, walk

SU2, SU3, U1 = (GROUPS[name] for name in ("SU2", "SU3", "U1"))
OPEN = "dynamics.boundary=open"


def links(group, shape, seed=0):
    return group.haar(np.random.default_rng(seed), (1, len(shape), *shape))


def zeroed(x):
    x = x.copy()
    x[:, 0, -1] = 0
    return x


def traces(x, path):
    """[t]: the sum of Re tr / N over the loops that start there."""
    found = np.einsum("...ii", walk(x, path)).real[0] / x.shape[-1]
    return found.reshape(len(found), -1).sum(1)


def plain_action(x, c1):
    extent, space, total = x.shape[2], np.prod(x.shape[3:6]), 0.0
    planes = [(*p, 1, 1 - 8 * c1) for p in combinations(range(4), 2)]
    for mu, nu, length, c in planes + [(*p, 2, c1) for p in permutations(range(4), 2)]:
        sums = space - traces(x, rectangle(mu, nu, length))
        height = length * (mu == 0) + (nu == 0)
        total += c * (sums[: extent - height].sum() if height else np.trapezoid(sums))
    return total


@pytest.mark.parametrize(("dtype", "lanes"), [("float64", 1), ("float32", 16)])
def test_the_action_and_the_sweeps_know_the_same_loops(dtype, lanes):
    lattice = Lattice(NumpyOps(), SU2, (6, 4, 4, 4), dtype, most_lanes=lanes, is_open=True)
    x, action = links(SU2, lattice.shape).repeat(2, 0), plaquette_action(lattice, -0.3)
    field, close = lattice.links_from_numpy(x), 1e-12 if dtype == "float64" else 1e-5
    assert_allclose(action.value(field), plain_action(x[:1], -0.3), rtol=close)
    assert not lattice.momenta_to_numpy(action.force(field))[:, 0, -1].any()
    moved = Sweeps(action).run(field, 1.0, [False], lattice.key_field(0, np.arange(2)))
    assert_allclose(action.value(moved), action.value(field), rtol=close)
    change = abs(lattice.links_to_numpy(moved) - x).mean((0, 3, 4, 5, 6, 7))
    assert change[0, -1] < 1e-6 and np.delete(change, 5).min() > 0.1


def test_the_flow_moves_the_ends_with_twice_their_force():
    x, time = zeroed(links(SU3, (4, 2, 2, 2))), 1e-6
    force = public.force(x, 6.0)
    force[:, 1:, [0, -1]] *= 2
    expected = public.drift(x, -time * force)
    assert_allclose(public.flow(x, time) - x, expected - x, atol=1e-4 * time)
    assert abs(expected - x).max() > time and not public.flow(x, 0.2)[:, 0, -1].any()


@pytest.mark.parametrize("group", [U1, SU2])
def test_no_observable_reads_the_links_that_do_not_exist(group):
    lattice = Lattice(NumpyOps(), group, (7, 4, 4, 2)[: group.dimensions], is_open=True)
    x, other = links(group, lattice.shape), links(group, lattice.shape, 1)
    other[:, 1:], other[:, 0, :-1] = x[:, 1:], x[:, 0, :-1]
    chosen = [
        "wilson_loops",
        *["improved_charge", "plaquette_energy", "glueballs"] * (group is SU2),
    ]
    loops = LoopSettings(2, 4, "ape", 1, off_axis=True)
    observables = built_in(lattice, np.array([0, 0.1]), chosen, loops, [1])
    first, second = (observables.measure(lattice.links_from_numpy(a)) for a in (x, other))
    for name, value in first.items():
        assert_allclose(value, second[name], atol=1e-12, equal_nan=False, err_msg=name)
    assert not first["Q_slice"][-1] and "polyakov_re" not in first
    if group is SU2:
        assert not first["E_slice"][[0, -1]].any()
        assert_allclose(first["E"], first["E_slice"][2:5].mean())
        assert_allclose(first["Q"], first["Q_slice"].sum())
        periodic = Lattice(NumpyOps(), group, lattice.shape)
        slices = built_in(periodic, np.zeros(1), ["slices"]).measure(periodic.links_from_numpy(x))
        assert_allclose(first["flow_Q_slice"][0, 1:-1], slices["Q_slice"][1:-1])


def test_the_loops_off_the_axes():
    lattice = Lattice(NumpyOps(), SU2, (4, 4, 4, 4))
    x, settings = links(SU2, lattice.shape), LoopSettings(3, 2, off_axis=True)
    _, faces, cubes = static_loops(lattice, lattice.links_from_numpy(x), settings)

    def loop(steps, height):
        back = [(mu, -sign) for mu, sign in reversed(steps)]
        return traces(x, [*steps, *[(0, 1)] * height, *back, *[(0, -1)] * height]).sum() / 256

    ways = [[(i, 1), (j, s)] * 2 for i, j in combinations((1, 2, 3), 2) for s in (1, -1)]
    assert faces.shape == (2, 2, 1) and cubes.shape == (1, 2, 1)
    assert_allclose(faces[1, 0], np.mean([loop(way, 1) for way in ways]))
    ways = [[(1, 1), (2, s), (3, t)] for s in (1, -1) for t in (1, -1)]
    assert_allclose(cubes[0, 1], np.mean([loop(way, 2) for way in ways]))


def test_the_quarks_vanish_on_both_ends():
    x, rng = links(SU3, (6, 2, 2, 2)), np.random.default_rng(0)
    psi = rng.normal(size=(1, 6, 2, 2, 2, 4, 3)) + 0j
    inner = psi.copy()
    inner[:, [0, -1]] = 0
    expected = reference(SU3, x[0], inner, 0.12, 1.3)
    expected[:, [0, -1]] = psi[:, [0, -1]]
    assert_allclose(quarks.dirac(zeroed(x), psi, 0.12, 1.3), expected, atol=1e-12)
    pion = quarks.pion(zeroed(x), 0.12)[0]
    assert not pion[[2, 3]].any() and pion[[0, 1, 4, 5]].all()


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.slow
def test_u1_has_independent_plaquettes(make, framework):
    settings = ["samplers=[eval,hmc,heatbath]", "heatbath.overrelax=1", "heatbath.updates=1"]
    settings += ["nchains=128", "steps.test=100", "start=hot", "steps.therm=40", OPEN]
    settings += ["observables=[wilson_loops]", "dynamics.latvolume=[8,4]", f"framework={framework}"]
    summary = make(*settings).run()
    exact, angles = summary["exact"], np.random.default_rng(0).vonmises(0, 2, (10**5, 28))
    assert exact["plaqs"] == pytest.approx(special.i1(2) / special.i0(2))
    assert exact["Q2"] == pytest.approx(np.mean(np.round(angles.sum(1) / 2 / np.pi) ** 2), rel=0.02)
    known = {**exact, "chi_top_slices": np.mean(angles**2) / 4 / np.pi**2}
    for name, found in summary["samplers"].items():
        for key in ("plaqs", "Q2", "chi_top_slices", "string_tension"):
            assert abs(found[key]["mean"] - known[key]) < 4 * found[key]["error"], (name, key)
        assert found["plaqs"]["error"] < 0.004


@pytest.mark.slow
def test_su3_has_the_plaquette_of_openqcd_and_its_files_go_round(make, capsys):
    from l2hmc.cli import analyse

    settings = ["experiment=su3", "dynamics.latvolume=4x4x4x4", "beta=6", "steps.nera=0", OPEN]
    settings += ["samplers=[hmc,heatbath]", "heatbath.overrelax=1", "heatbath.updates=1"]
    settings += ["hmc.integrator=omf2", "dynamics.eps_hmc=0.2", "hmc.nleapfrog=8", "flow.time=0.1"]
    settings += ["heatbath.thermalise=30", "nchains=8", "steps.test=150", "outdir=run"]
    make(*settings, "save_gauge.every=50", "save_gauge.format=openqcd").run()
    for history in histories("run").values():
        assert agrees(history["plaqs"], 0.46538, 0.00047, 0.0012)
    analyse.main(["run/hmc/gauge", "-o", "files", "--flow-time", "0.1"])
    assert "open in time" in capsys.readouterr().out
    for name in ("plaqs", "Q_slice"):
        own = histories("run")["hmc"][name][:, ::50]
        assert_allclose(histories("files")["files"][name], own, atol=1e-10)
    start = "start=run/hmc/gauge/chain0000-00000050.openqcd"
    make(*settings, start, "steps.test=2", "outdir=again").run()
    assert abs(histories("again")["hmc"]["plaqs"].mean() - 0.465) < 0.03


@pytest.mark.slow
def test_check_passes_with_quarks(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["l2hmc"])
    check(["dynamics.latvolume=6x4", "beta=2", "quarks.kappa=0.2", "quarks.csw=1", "seed=1", OPEN])
    assert "force against finite differences" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("samplers=[tempering]", "the sampler tempering"),
        ("samplers=[winding]", "the sampler winding"),
        ("network.patch=4", "network.patch=4"),
        ("dynamics.group=SU2 dynamics.latvolume=4x4x4x4 network=bias", "network=bias"),
        ("dynamics.latvolume=[3,8]", "T of at least 4"),
    ],
)
def test_what_needs_sectors_is_refused_by_name(make, words, named):
    with pytest.raises(ConfigError, match=named):
        make(OPEN, *words.split())


@pytest.mark.parametrize("suffix", ["openqcd", "nersc", "ildg", "h5"])
def test_every_format_keeps_the_boundary(suffix, capsys):
    x = links(SU3, (4, 2, 4, 2))
    write_gauge(f"a.{suffix}", x.astype(np.complex64), boundary="open")
    stored = read_gauge(f"a.{suffix}")
    assert stored.boundary == "open"
    assert_allclose(stored.links, zeroed(x)[0], atol=1e-6)
    if suffix == "openqcd":
        assert_allclose(linalg.det(stored.links[1:]), 1, atol=1e-14)
        with pytest.raises(ConfigError, match="even extents"):
            write_gauge("b.openqcd", x[:, :, :3])
    if suffix == "h5":
        measure.main(["a.h5", "--json", "--flow-time", "0.1"])
        (found,) = json.loads(capsys.readouterr().out)
        assert found["plaqs"] == pytest.approx(1 - plain_action(x, 0) / (6 * 3 * 16), abs=1e-6)
        assert found["Q"] == pytest.approx(sum(found["Q_slice"]))
        write_gauge("u1.h5", links(U1, (4, 3)), boundary="open")
        convert.main(["u1.h5", "again.h5"])
        assert read_gauge("again.h5").boundary == "open"


@needs_gauge_files
def test_a_file_of_openqcd_is_written_again_as_it_was():
    source = GAUGE_FILES / "beta6-l4444.openqcd"
    convert.main([str(source), "copy.openqcd"])
    ours, theirs = Path("copy.openqcd").read_bytes(), source.read_bytes()
    assert ours[:16] + ours[24:] == theirs[:16] + theirs[24:]
    assert_allclose(*(np.frombuffer(a[16:24]) for a in (ours, theirs)), rtol=1e-13)


def test_plan_proposes_lattices_of_equal_size(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["l2hmc"])
    plan.main(["experiment=su3", "dynamics.latvolume=24x12x12x12", "betas=[5.96,6.13,6.42]"])
    said = capsys.readouterr().out
    # The lattices of arXiv:1506.06052.
    assert "beta=6.13 dynamics.latvolume=32x16x16x16" in said and "48x24x24x24" in said
