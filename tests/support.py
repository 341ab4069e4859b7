"""What several test modules share."""

import multiprocessing
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
from hydra import compose
from hydra.core.override_parser.overrides_parser import OverridesParser

from l2hmc.configs import as_config
from l2hmc.configs.compose.presets import own_hydra, preset_sources, request_of, word_sources
from l2hmc.configs.compose.request import Request
from l2hmc.configs.compose.words import clean_override, dict_to_list_of_overrides
from l2hmc.configs.schema.defaults import presets
from l2hmc.groups import GROUPS
from l2hmc.groups.sun import SUN
from l2hmc.lattice.fields import Lattice
from l2hmc.ops.numpy import NumpyOps

DOCS = Path(__file__).parents[1] / "docs"
FIXTURES = Path(__file__).parent / "fixtures"
# Real files of other codes, which are not ours to ship; docs/development.md lists them.
GAUGE_FILES = Path(
    os.environ.get("L2HMC_GAUGE_FILES") or Path(__file__).parents[2] / "shared" / "gauge-files"
)
needs_gauge_files = pytest.mark.skipif(
    not GAUGE_FILES.is_dir(), reason="L2HMC_GAUGE_FILES names no folder of real gauge files"
)

needs_tensorflow = pytest.mark.skipif(
    find_spec("tensorflow") is None, reason="the tensorflow extra is not installed"
)
needs_quarto = pytest.mark.skipif(not shutil.which("quarto"), reason="Quarto is not on the PATH")


def needs(*modules):
    missing = [name for name in modules if find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} not installed")


FRAMEWORKS = ["pytorch", pytest.param("tensorflow", marks=needs_tensorflow)]

SMALL = [
    "seed=1",
    "threads=1",
    "compile=false",
    "precision=float64",
    "nchains=6",
    "compare_winding=false",
    "dynamics.latvolume=[4,6]",
    "dynamics.nchains=6",
    "dynamics.nleapfrog=2",
    "dynamics.eps=0.2",
    "annealing_schedule.beta_init=1",
    "annealing_schedule.beta_final=2",
    "steps.nera=2",
    "steps.nepoch=3",
    "steps.extend_last_era=1",
    "steps.therm=2",
    "steps.test=8",
    "hmc.integrator=leapfrog",
    "hmc.nleapfrog=3",
    "dynamics.eps_hmc=0.25",
]

DENSE, SHIFT = "network=dense", "network.patch=16"
# Each switch that changes the map, alone or with others that do not interact with it.
SWITCHES = {
    "equivariant": [SHIFT],
    "equivariant unmerged": [SHIFT, "dynamics.merge_directions=false", "dynamics.verbose=true"],
    "equivariant unshifted": ["dynamics.nleapfrog=4"],
    "equivariant omf4": [
        SHIFT,
        "dynamics.integrator=omf4",
        "dynamics.nleapfrog=1",
        "dynamics.merge_directions=false",
    ],
    "equivariant shared": ["dynamics.use_separate_networks=false", "dynamics.eps_fixed=true"],
    "dense": [DENSE],
    "dense unmerged": [DENSE, "dynamics.merge_directions=false", "network.activation_fn=tanh"],
    "dense without ncp": [DENSE, "dynamics.use_ncp=false", "network.activation_fn=elu"],
    "dense shared": [
        DENSE,
        "dynamics.use_separate_networks=false",
        "dynamics.use_split_xnets=false",
        "dynamics.eps_fixed=true",
        "network.activation_fn=leaky_relu",
    ],
    "dense regularised": [
        DENSE,
        "network.use_batch_norm=true",
        "network.dropout_prob=0.3",
        "network.activation_fn=gelu",
        "dynamics.verbose=true",
    ],
    "dense convolved": [
        DENSE,
        "conv.filters=[3]",
        "conv.sizes=[2]",
        "conv.pool=[3]",
        "network.activation_fn=swish",
        "net_weights.x.q=0.5",
        "net_weights.v.t=2",
    ],
}
each_switch = pytest.mark.parametrize("switch", SWITCHES.values(), ids=SWITCHES)


@cache
def _presets(words):
    cleaned = list(map(clean_override, words))
    with own_hydra():
        return request_of(compose("config", cleaned), list(preset_sources("config", cleaned)))


@cache
def _parsed(word):
    return OverridesParser.create().parse_override(clean_override(word)).value()


def quick_config(*overrides, file=()):
    """What `l2hmc --config` gives for a `file` of overrides and these.

    Hydra takes longer than a small run, so its parts are cached.
    """
    given = {word.partition("=")[0]: word for word in [*file, *overrides]}
    request = _presets(tuple(given.pop(key) for key in list(given) if key in presets()))
    values = request.values | {key: _parsed(word) for key, word in given.items()}
    sources = [*request.sources, *word_sources(file), *word_sources(overrides)]
    return as_config(Request(values, sources, request.interpolate).config())


def randomise(experiment, spread):
    from l2hmc.storage.checkpoint import Checkpoint

    rng, arrays = np.random.default_rng(7), experiment.simulation.trained.arrays()
    for name, a in sorted(arrays.items()):
        if name.startswith("params/") or name.endswith("norm.mean"):
            fan_in = a.shape[-1] if name.endswith("kernel") else 1
            boost = 4 if name.endswith(".s.kernel") else 1  # for a large log-Jacobian
            boost = 0.05 if name.endswith("shift") else boost  # a small lattice adds up many
            arrays[name] = a + boost * spread * rng.normal(size=a.shape) / np.sqrt(fan_in)
    experiment.simulation.trained.restore(Checkpoint({}, {}, arrays), with_optimizer=False)


def phase_point(chains=3, shape=(4, 6), seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(-np.pi, np.pi, (chains, 2, *shape)), rng.normal(size=(chains, 2, *shape))


def gauge_shift(x, seed=1):
    """What a random gauge transformation adds to U(1) links."""
    angle = np.random.default_rng(seed).uniform(-np.pi, np.pi, x[:, 0].shape)
    return np.stack([angle - np.roll(angle, -1, axis) for axis in (1, 2)], axis=1)


def pull(series, expected, transform=None):
    """The distance of a mean from its expected value in standard errors, and that error."""
    from l2hmc.analysis.gamma import gamma_method

    found = gamma_method(np.asarray(series), transform).mean
    return abs(found["mean"] - expected) / found["error"], found["error"]


def agrees(series, known, known_error, largest_error):
    distance, error = pull(series, known)
    assert error < largest_error
    return distance * error < 4 * np.hypot(error, known_error)


def histories(outdir):
    paths = sorted(Path(outdir).glob("*/history.h5"))
    return {path.parent.name: xr.load_dataset(path, engine="h5netcdf") for path in paths}


def contents(folder):
    """Each file's bytes, hidden ones too."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_same_histories(first, second, stages=("eval", "hmc", "train")):
    first, second = histories(first), histories(second)
    assert list(first) == list(second) == list(stages)
    for stage, history in first.items():
        xr.testing.assert_identical(history, second[stage])


def after_calls(patch, owner, name, calls, action):
    """Runs `action` before that call of a method."""
    original, counter = getattr(owner, name), count(1)

    def patched(*arguments, **options):
        if next(counter) == calls:
            action()
        return original(*arguments, **options)

    patch.setattr(owner, name, patched)


def fastest(framework):
    """Compiling pays within seconds in TensorFlow, and only after a minute in PyTorch."""
    return [f"framework={framework}", f"compile={framework == 'tensorflow'}"]


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def write_examples(extra=""):
    """Saves the code of docs/extending.md as the modules that it speaks of."""
    blocks = code_blocks("extending.md", "python")
    Path("mine.py").write_text("\n\n".join([*(b for b in blocks if "keras" not in b), extra]))
    Path("mine_keras.py").write_text(next(b for b in blocks if "keras" in b))


def documented(*texts):
    """The overrides of the YAML blocks in docs/extending.md that hold these texts."""
    blocks = code_blocks("extending.md", "yaml")
    chosen = [next(block for block in blocks if text in block) for text in texts]
    return [word for block in chosen for word in dict_to_list_of_overrides(yaml.safe_load(block))]


COMMAND = [sys.executable, "-m", "l2hmc"]


def _command_in_child(arguments, file_size_limit):
    import l2hmc.cli
    import l2hmc.report.figure_list

    if file_size_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))
    l2hmc.report.figure_list.run_figures = lambda *_: {}
    sys.argv = ["l2hmc", *arguments]
    with Path("said").open("w") as sys.stdout, redirect_stderr(sys.stdout):
        l2hmc.cli.main()


@contextmanager
def forked_command(*arguments, file_size_limit=None):
    """The command in a process of its own that has PyTorch loaded. Its output goes to `said`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["l2hmc.experiment.pytorch.experiment", "torch._dynamo"])
    process = context.Process(target=_command_in_child, args=(arguments, file_size_limit))
    process.start()
    try:
        yield process
    finally:
        process.kill()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run_command(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


SU3 = ["dynamics.group=SU3", "dynamics.latvolume=[2,3,2,4]", "dynamics.nchains=2", "flow.time=0.1"]
BIAS = [*SU3, "network=bias", "samplers=[eval]", "nchains=2", "bias.proposals=2", "bias.cycles=1"]


U1_GROUP, SU3_GROUP = GROUPS["U1"], GROUPS["SU3"]
# From SU(4) on all share their code, which is tested on an even and an odd N.
EVERY_GROUP = [GROUPS[name] for name in ("U1", "SU2", "SU3", "SU4", "SU5")]
each_group = pytest.mark.parametrize("group", EVERY_GROUP, ids=lambda group: group.name)


def shape_for(group):
    """Small, with odd and even extents."""
    return (4, 3, 2, 4)[: group.dimensions]


def lattice_for(shape, dtype="float64", engine="cpu", ops=None, group=None, **layout):
    """On NumPy. The group is U(1) or SU(3), as the shape says."""
    group = group or (U1_GROUP if len(shape) == 2 else SU3_GROUP)
    return Lattice(ops or NumpyOps(), group, shape, dtype, engine, **layout)


def random_point(group, chains, shape, seed=0):
    """Links and momenta in the public layout."""
    rng, links = np.random.default_rng(seed), (chains, len(shape), *shape)
    return group.haar(rng, links), rng.normal(size=links + group.momentum_shape)


def su3_point(chains=2, shape=(2, 3, 2, 4), seed=0):
    return random_point(SU3_GROUP, chains, shape, seed)


def fields_of(lattice, chains=2, seed=0):
    """A `random_point` in the lattice's layout."""
    x, v = random_point(lattice.group, chains, lattice.shape, seed)
    return lattice.links_from_numpy(x), lattice.momenta_from_numpy(v)


def dagger(matrices):
    return matrices.conj().swapaxes(-1, -2)


def generators(colours):
    """i for U(1), and else i / 2 times the Gell-Mann matrices in their usual order."""
    found, unit = [], np.eye(colours)
    for j in range(1, colours):
        for corner in (np.outer(unit[i], unit[j]) for i in range(j)):
            found += [corner + corner.T, 1j * (corner.T - corner)]
        found.append(np.diag(unit[:j].sum(0) - j * unit[j]) * np.sqrt(2 / (j * j + j)))
    return 0.5j * np.array(found) if found else np.full((1, 1, 1), 1j)


def algebra_components(matrices):
    """Those of the traceless anti-Hermitian part of SU(N) matrices."""
    return -2 * np.einsum("...ij,aji->...a", matrices, generators(matrices.shape[-1])).real


def walk(x, steps):
    """The product of matrix links along (direction, sign) steps, from every site."""
    product, at = np.eye(x.shape[-1]), np.zeros(x.shape[1], int)
    for mu, sign in steps:
        at[mu] += min(sign, 0)
        link = np.roll(x[:, mu], tuple(-at), tuple(range(1, len(at) + 1)))
        product = product @ (link if sign > 0 else dagger(link))
        at[mu] += max(sign, 0)
    return product


def gauge_transform(x, v=None):
    """SU(N) links and momenta under one fixed random transformation."""
    turn = SUN(x.shape[-1]).haar(np.random.default_rng(3), x.shape[2:6])
    links = np.stack([turn @ x[:, mu] @ dagger(np.roll(turn, -1, mu)) for mu in range(4)], 1)
    if v is None:
        return links, None
    momenta = np.tensordot(v, generators(x.shape[-1]), 1)
    return links, algebra_components(turn @ momenta @ dagger(turn))


# HMC with quarks, with nothing left to tune.
QUARKS = ["quarks.kappa=0.12", "hmc.masses=[0.3]", "hmc.inner_steps=[0,1]", "hmc.solver=bicgstab"]
QUARKS += ["hmc.tolerance=1e-5", "hmc.action_tolerance=1e-9", "hmc.twist=0", "steps.nera=0"]
