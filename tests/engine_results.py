"""What an SU(3) engine computes, to be compared with another."""

import numpy as np
import torch
from numpy.testing import assert_allclose

from l2hmc.lattice.paths import parse_path
from l2hmc.lattice.loop_action import path_action, plaquette_action
from l2hmc.lattice.fields import SU3Lattice
from l2hmc.observables.standard import su3_observables
from l2hmc.observables.topology import energy_and_charge
from l2hmc.ops.pytorch import TorchOps
from support import su3_point


def results(ops, shape, chains, dtype="float64", **engine):
    """Everything that the engines compute, and in PyTorch its gradients."""
    lattice = SU3Lattice(ops, shape, dtype, **engine)
    # The last term lies in one plane, so some links have no part in it.
    action = plaquette_action(lattice, -0.3) + path_action(lattice, (parse_path("x -t -x t"),), 0.2)
    x, v = su3_point(chains, shape)
    x, v = lattice.links_from_numpy(x), lattice.momenta_from_numpy(v)
    rows = [[0, 0.2, -0.1], [0.3, 0.5, 0.2], [[1, 0.3], [0.8, -0.4], [1.1, 0.2]]]
    inputs = [x, v, *(ops.asarray(row, dtype) for row in rows)]
    if differentiate := isinstance(ops, TorchOps):
        inputs = [a.requires_grad_() for a in inputs]
    y, w = action.trajectory(*inputs)
    force = action.impulse(lattice.drift(y, w), inputs[3][0], inputs[4][1])
    found = su3_observables(lattice, np.array([0, 0.1])).measure(y) | {
        "S": ops.to_numpy(action.value(y))
    }
    found |= {"x": lattice.links_to_numpy(lattice.project(y)), "F": lattice.momenta_to_numpy(force)}
    if differentiate:
        scalar = action.value(y) + lattice.chain_sum(force * w) + energy_and_charge(lattice, y)[1]
        x_bar, v_bar, *others = torch.autograd.grad(scalar.sum(), inputs)
        found |= {"dx": lattice.links_to_numpy(x_bar), "dv": lattice.momenta_to_numpy(v_bar)}
        found |= dict(enumerate(map(ops.to_numpy, others)))
    return found


def assert_close(found, expected, tolerance):
    for name, value in expected.items():
        assert_allclose(found[name], value, rtol=tolerance, atol=tolerance, err_msg=name)
