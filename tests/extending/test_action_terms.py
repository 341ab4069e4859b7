"""Action terms from closed paths, and from a user's class."""

from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from l2hmc.errors import ConfigError
from l2hmc.gauge import read_gauge
from l2hmc.lattice.loop_action import path_action, plaquette_action
from l2hmc.lattice.paths import corners, orientations, parse_path, plaquettes, rectangles
from support import SU3, assert_same_histories, documented, lattice_for, su3_point, walk

PARALLELOGRAM, CHAIR = "x y z -x -y -z", "x y -x z -y -z"


def test_paths_have_their_known_numbers_of_orientations():
    counts = [
        len(orientations(parse_path(p), 4))
        for p in ("x y -x -y", "xxy-x-x-y", PARALLELOGRAM, CHAIR)
    ]
    assert counts == [len(plaquettes(4)), len(rectangles(4)), 16, 48]


def test_the_parallelogram_term_follows_its_definition():
    shape = (3, 4, 2, 5)
    lattice, x = lattice_for(shape), su3_point(2, shape)[0]
    loops = [
        walk(x, [(a, 1), (b, s), (c, t), (a, -1), (b, -s), (c, -t)])
        for a, b, c in combinations(range(4), 3)
        for s in (1, -1)
        for t in (1, -1)
    ]
    expected = (1 - np.einsum("pc...ii->pc...", loops).real / 3).sum((0, 2, 3, 4, 5))
    term = path_action(lattice, orientations(parse_path(PARALLELOGRAM), 4), 0.3)
    assert_allclose(term.value(lattice.links_from_numpy(x)), 0.3 * expected)


@pytest.mark.parametrize(
    "paths",
    [orientations(parse_path(CHAIR), 4), (parse_path("-t -t x t t -x"), parse_path("t -z -t z"))],
    ids=["chairs", "single loops"],
)
def test_the_force_of_any_path_is_its_gradient_on_any_threads(paths, monkeypatch):
    monkeypatch.setattr("l2hmc.kernels.cpu.program._WORK_WORTH_A_THREAD", 1)
    forces, shape = [], (7, 2, 3, 4)
    for threads in (1, 2):
        lattice, (x, v) = lattice_for(shape, threads=threads), su3_point(1, shape)
        term = path_action(lattice, paths, 1)
        x = lattice.links_from_numpy(x)
        v = lattice.momenta_from_numpy(v)
        forces.append(term.force(x))
    rise = term.value(lattice.drift(x, 1e-5 * v)) - term.value(lattice.drift(x, -1e-5 * v))
    assert_allclose(lattice.chain_sum(forces[0] * v), rise / 2e-5, rtol=1e-6)
    assert np.array_equal(*forces)


def test_the_documented_terms_keep_the_normalisation_and_the_fused_trajectory(make):
    simulation = make(*SU3, "dynamics.latvolume=[12,12,2,2]", *documented("x y z")).simulation
    (t, x), flux = np.indices((12, 12, 2, 2))[:2], 2 * np.pi / 144
    angles = np.stack([-12 * flux * x * (t == 11), flux * t, 0 * t, 0 * t])
    links = np.exp(1j * angles[None, ..., None] * [1, -1, 0])[..., None] * np.eye(3)
    field = simulation.lattice.links_from_numpy(links)
    wilson = plaquette_action(simulation.lattice).value(field)
    assert_allclose(simulation.action.value(field), wilson, rtol=1e-9)
    assert simulation.action.kicks(simulation.lattice.ops.asarray([0.1], "float64"))


@pytest.mark.parametrize("term", ["x y z", "mine.DoubleCharge"])
@pytest.mark.slow
def test_a_run_with_a_term_trains_and_resumes(make, examples, framework, term):
    settings = [f"framework={framework}", *documented(term), *(SU3 if term == "x y z" else [])]
    settings += ["compile=true", "dynamics.nleapfrog=1", "steps.nepoch=1", "save_gauge.every=9"]
    settings += ["dynamics.eps_hmc=0.05"]
    summary = make(*settings, "steps.test=3", "outdir=whole").run()
    assert summary["exact"] == {} and summary["samplers"]["hmc"]["acceptance"] > 0.5
    make(*settings, "steps.test=1", "outdir=parts").run()
    experiment = make(*settings, "steps.test=3", "outdir=parts")
    experiment.run()
    assert_same_histories("whole", "parts")
    assert read_gauge(min(experiment.outdir.glob("hmc/gauge/*"))).metadata["action"] == "custom"


@pytest.mark.parametrize(
    "typed", ["X, +Y, -X, -Y", "xy-x-y", "[x,y,-x,-y]", "x y \N{MINUS SIGN}x -y"]
)
def test_paths_as_people_type_them(make, typed):
    path = typed if "[" in typed else f"'{typed}'"
    (term,) = make(*SU3, f"action_terms=[{{path:{path},coefficient:1e-2}}]").config.action_terms
    assert parse_path(term["path"]) == plaquettes(4)[3] and term["coefficient"] == 0.01


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("x y -x", r"not closed: it ends at \(t, x, y, z\) = \(0, 0, 1, 0\)"),
        ("x y -y -x", "straight back"),
        ("1 2 -1 -2", "steps along t, x, y and z"),
        ("x x x x x x y -x -x -x -x -x -x -y", "the limit is 12"),
    ],
)
def test_a_bad_path_is_named(make, path, said):
    with pytest.raises(ConfigError, match=said):
        make(*SU3, f"action_terms=[{{path:'{path}',coefficient:1}}]")


@given(
    st.text("txyzT-+, w", max_size=20)
    | st.permutations(["x", "y", "t", "-x", "-y", "-t"]).map("".join)
)
def test_any_text_is_a_closed_path_or_is_refused(text):
    with suppress(ConfigError):
        path = parse_path(text)
        assert len(path) >= 4 and not any(corners(path)[-1])
        assert orientations(path, 4) == orientations(path[1:] + path[:1], 4)
