"""A GPU's kernels are compared with the CPU's before a run relies on them."""

import numpy as np

from l2hmc.errors import DeviceError
from l2hmc.group import su3
from l2hmc.lattice.su3.action import plaquette_action
from l2hmc.lattice.su3.fields import SU3Lattice
from l2hmc.lattice.su3.lumps import Lumps, Smearing
from l2hmc.lattice.su3.sweeps import SU3Sweeps
from l2hmc.ops import Ops
from l2hmc.ops.numpy import NumpyOps

_SHAPE, _CHAINS = (4, 4, 4, 4), 2
_TOLERANCE = {"float32": 2e-3, "float64": 1e-9}


def _results(lattice: SU3Lattice) -> dict[str, np.ndarray]:
    """They cover kernels that store, that gather, that draw numbers, and adjoints."""
    rng, ops, action = np.random.default_rng(0), lattice.ops, plaquette_action(lattice)
    x = lattice.links_from_numpy(su3.haar(rng, (_CHAINS, 4, *_SHAPE)))
    v = lattice.momenta_from_numpy(rng.normal(size=(_CHAINS, *lattice.momentum_shape)))
    assert action.trajectory
    rows = (ops.asarray(row, lattice.dtype) for row in ([0.1, 0.2], [1.0, 0.5]))
    y, w = action.trajectory(x, v, *rows)
    lumps = Lumps(lattice, Smearing((0.1,), 0.5), _CHAINS)
    lumps.put(y)
    keys = rng.integers(2**32, size=(_CHAINS, 2))
    found = {
        "links of a trajectory": y,
        "momenta of a trajectory": w,
        "action": action.value(y),
        "gradient of the lump height": lattice.compiled.to_framework(
            lumps.levels_and_gradient()[1]
        ),
        "heat bath": SU3Sweeps(lattice, action.loops).run(x, 6.0, [True], keys),
    }
    return {name: ops.to_numpy(a) for name, a in found.items()}


def check_gpu(ops: Ops, dtype: str) -> None:
    """Raises `DeviceError` unless both engines give the same results, up to rounding."""
    on_gpu = SU3Lattice(ops, _SHAPE, dtype, cuda=True)
    on_cpu = SU3Lattice(NumpyOps(), _SHAPE, dtype, most_lanes=on_gpu.geometry.lanes)
    on_cpu.compiled.parallel_rows = True  # its sweep then takes the links in the same order
    found = _results(on_gpu)
    for name, expected in _results(on_cpu).items():
        misses = np.abs(found[name] - expected) / np.abs(expected).max()
        # Rounding may tip one of the heat bath's tries, which then changes the links nearby.
        miss = np.median(misses) if name == "heat bath" else misses.max()
        if not miss <= _TOLERANCE[dtype]:
            raise DeviceError(
                f"{ops.device_name} and the CPU differ by {miss:.2g} in the {name}, in {dtype}. "
                "This GPU's results cannot be trusted: set device=cpu, and report this message"
            )
