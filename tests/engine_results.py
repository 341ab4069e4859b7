"""What an engine computes, to be compared with another."""

import numpy as np
import torch
from numpy.testing import assert_allclose

from l2hmc.lattice.loop_action import path_action, plaquette_action
from l2hmc.lattice.paths import parse_path
from l2hmc.observables.differentiable import Differentiable
from l2hmc.observables.standard import built_in
from l2hmc.ops.pytorch import TorchOps
from support import fields_of, lattice_for


def results(ops, shape, chains, dtype="float64", c1=-0.3, **options):
    """Everything that the engines compute, and in PyTorch its gradients."""
    lattice = lattice_for(shape, dtype, ops=ops, **options)
    # The last term lies in one plane, so some links have no part in it.
    action = plaquette_action(lattice, c1) + path_action(lattice, (parse_path("x -t -x t"),), 0.2)
    rows = [[0, 0.2, -0.1], [-0.3, -0.5, -0.2], [[1, 0.3], [0.8, -0.4], [1.1, 0.2]]]
    inputs = [*fields_of(lattice, chains), *(ops.asarray(row, dtype) for row in rows)]
    if differentiate := isinstance(ops, TorchOps):
        inputs = [a.requires_grad_() for a in inputs]
    x, v, drifts, kicks, profiles = inputs
    y, w = lattice.engine.trajectory(x, v, lattice.drifts(drifts), action.kicks(kicks, profiles))
    force = action.impulse(lattice.drift(y, w), kicks[0], profiles[1])
    found = built_in(lattice, np.array([0, 0.1])).measure(y) | {
        "S": ops.to_numpy(action.value(y)),
        "x": lattice.links_to_numpy(lattice.project(y)),
        "F": lattice.momenta_to_numpy(force),
    }
    if differentiate:
        charge = Differentiable(action).loss_charge(y, smooth=lattice.group.abelian)
        scalar = action.value(y) + lattice.dot(force, w) + charge
        x_bar, v_bar, *others = torch.autograd.grad(scalar.sum(), inputs)
        found |= {"dx": lattice.to_numpy(x_bar), "dv": lattice.to_numpy(v_bar)}
        found |= dict(enumerate(map(ops.to_numpy, others)))
    return found


def assert_close(found, expected, tolerance):
    for name, value in expected.items():
        assert_allclose(found[name], value, rtol=tolerance, atol=tolerance, err_msg=name)
