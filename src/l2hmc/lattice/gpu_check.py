"""A GPU's kernels are compared with the CPU's before a run relies on them."""

import numpy as np

from l2hmc.errors import DeviceError
from l2hmc.groups import Group
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.loop_action import plaquette_action
from l2hmc.lattice.lumps import Lumps, Smearing
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.ops import Ops
from l2hmc.ops.numpy import NumpyOps

_EXTENT, _CHAINS = 4, 2
_TOLERANCE = {"float32": 2e-3, "float64": 1e-9}


def _results(lattice: Lattice) -> dict[str, np.ndarray]:
    """They cover kernels that store, that gather, that sum, that draw numbers, and adjoints."""
    rng, ops, action = np.random.default_rng(0), lattice.ops, plaquette_action(lattice)
    x = lattice.links_from_numpy(np.stack([lattice.starts["hot"](rng, 0) for _ in range(_CHAINS)]))
    v, key = lattice.draw_momenta(1, np.arange(_CHAINS)), lattice.key_field(2, np.arange(_CHAINS))
    drifts, kicks = (ops.asarray(row, lattice.dtype) for row in ([0.1, 0.2], [-1.0, -0.5]))
    y, w = lattice.trajectory(x, v, drifts, action.kicks(kicks))
    lumps = Lumps(lattice, Smearing((0.1,), 0.5), _CHAINS)
    lumps.put(y)
    found = {
        "random momenta": v,
        "links of a trajectory": y,
        "momenta of a trajectory": w,
        "action": action.value(y),
        "gradient of the lump height": lattice.compiled.to_framework(
            lumps.levels_and_gradient()[1]
        ),
        "heat bath": Sweeps(action).run(x, 6.0, [True], key),
    }
    return {name: ops.to_numpy(a) for name, a in found.items()}


def check_gpu(ops: Ops, group: Group, dtype: str) -> None:
    """Raises `DeviceError` unless both engines give the same results, up to rounding."""
    shape = (_EXTENT,) * group.dimensions
    on_gpu = Lattice(ops, group, shape, dtype, "cuda", chains_in_lanes=False)
    on_cpu = on_gpu.twin(NumpyOps(), "cpu")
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
