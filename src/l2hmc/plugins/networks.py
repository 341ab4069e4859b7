"""`network.custom`: a user's network written on `Ops`, or a module of the framework itself."""

import logging
from functools import partial

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.network.custom import FunctionalNetwork, NativeModule, NativeNetwork
from l2hmc.network.protocol import Network
from l2hmc.plugins.blocks import Block, Extension, blamed_on, constructor
from l2hmc.plugins.modules import framework_of, refuse_complex

_log = logging.getLogger(__name__)

_KEY = "network.custom"


def user_network(
    block: Block,
    lattice: Lattice,
    framework: str,
    native_module: type[NativeModule],
    name: str,
    feature_shape: tuple[int, ...],
    size: int,
    heads: dict[str, float],
) -> Network:
    """The network of a block. The last four arguments are those of `MakeNetwork`."""
    ops, blamed = lattice.ops, partial(blamed_on, _KEY, block)
    with blamed():
        make = constructor(block, feature_shape=feature_shape, size=size)
        functional = hasattr(make.func, "init") or hasattr(example := make(), "init")
        if not functional and (needed := framework_of(example)) != framework:
            raise TypeError(
                f"this module needs framework={needed}"
                if needed
                else "it must have init and apply, or be a torch.nn.Module or a Keras layer"
            )

    if functional:
        extension = Extension(_KEY, block, "init", "apply")
        held = [extension.target, *getattr(extension.target, "__dict__", {}).values()]
        if name == "vnet" and any(map(framework_of, held)):
            _log.warning(
                "%s has init and apply, so only the arrays that init returns are trained. For the "
                "module's own weights to be trained, replace both by forward (in Keras, call).",
                _KEY,
            )
        return FunctionalNetwork(ops, extension, name, feature_shape, size, heads)

    axes = (*feature_shape[1:], feature_shape[0]) if native_module.channels_last else feature_shape
    features = ops.asarray(np.zeros((2, *axes)), lattice.dtype)
    vector = ops.asarray(np.zeros((2, size)), lattice.dtype)

    def checked_module(seed: int) -> NativeModule:
        with blamed():
            module = native_module(ops, make, seed, lattice.dtype, [features, vector])
            outputs = module.call({}, features, vector)
            found = {h: tuple(a.shape) for h, a in outputs.items()} if type(outputs) is dict else {}
            if any(found.get(head) != (2, size) for head in heads):
                raise ValueError(f"it must return a dict of s, t and q, each [chain, {size}]")
            refuse_complex(module)
        return module

    return NativeNetwork(ops, checked_module, name, heads)
