"""A user's module on links in the public layout: `transformation.custom` or `bias.coordinate`."""

from functools import partial
from typing import Any

import numpy as np

from l2hmc.lattice.arguments import COMPLEX_TYPES
from l2hmc.lattice.fields import Lattice
from l2hmc.network.custom import NativeModule
from l2hmc.network.weights import Weights
from l2hmc.ops import Array, Arrays
from l2hmc.ops.choice import located
from l2hmc.plugins.blocks import Block, blamed_on, constructor

# The framework of each kind of module, by the package and name of its base class.
_BASE_CLASSES = {("torch", "Module"): "pytorch", ("keras", "Layer"): "tensorflow"}


def framework_of(thing: Any) -> str | None:
    """The framework whose module this is, found without importing either."""
    bases = ((base.__module__.partition(".")[0], base.__name__) for base in type(thing).__mro__)
    return next(filter(None, map(_BASE_CLASSES.get, bases)), None)


def refuse_complex(module: NativeModule) -> None:
    if names := [name for name, a in module.arrays()[0].items() if np.iscomplexobj(a)]:
        raise TypeError(f"its weight {names[0]} is complex: keep its two real parts instead")


class UserModule:
    """It is tried at once on random links. Whatever goes wrong is reported with its block."""

    def __init__(
        self, key: str, block: Block, framework: str, kind: type[NativeModule], lattice: Lattice
    ) -> None:
        self._blamed, self._kind, self._lattice = partial(blamed_on, key, block), kind, lattice
        links = lattice.group.haar(
            np.random.default_rng(0), (2, len(lattice.shape), *lattice.shape)
        )
        dtype = lattice.dtype if lattice.group.abelian else COMPLEX_TYPES[lattice.dtype]
        self._example = lattice.ops.asarray(links, dtype)
        with self._blamed():
            self._make = constructor(block, group=lattice.group.name, latvolume=lattice.shape)
            if (needed := framework_of(self._make())) != framework:
                raise TypeError(
                    f"this module needs framework={needed}"
                    if needed
                    else "it must be a torch.nn.Module or a Keras layer"
                )
        self._module = self._built(0)

    def _built(self, seed: int) -> NativeModule:
        with self._blamed():
            lattice = self._lattice
            module = self._kind(lattice.ops, self._make, seed, lattice.dtype, [self._example])
            refuse_complex(module)
        return module

    def init(self, rng: np.random.Generator) -> Weights:
        return Weights(*self._built(int(rng.integers(2**31))).arrays())

    def _checked(self, what: str, found: Any, like: Array, per_chain: bool) -> Array:
        """Links like these, or a real number for each of their chains."""
        ops = self._lattice.ops
        array, home = located(None if isinstance(found, tuple | list) else found)
        shape = tuple(like.shape)[: 1 if per_chain else None]
        types = list(COMPLEX_TYPES) if per_chain else [ops.dtype_name(like)]
        is_tensor = home.library == located(like)[1].library
        if not (is_tensor and tuple(array.shape) == shape and ops.dtype_name(array) in types):
            given = (
                f"{ops.dtype_name(array)} {list(array.shape)}"
                if is_tensor
                else type(found).__name__
            )
            raise ValueError(f"{what} is {given}, and must be {' or '.join(types)} {list(shape)}")
        return array


class UserTransformation(UserModule):
    def forward(self, weights: Arrays, z: Array) -> tuple[Array, Array]:
        with self._blamed():
            found = self._module.call(weights, z)
            if not (isinstance(found, tuple | list) and len(found) == 2):
                raise TypeError("it must return the links x, and log |det dx/dz| for each chain")
            x = self._checked("the x that it returns", found[0], z, per_chain=False)
            return x, self._checked("the log-Jacobian that it returns", found[1], z, per_chain=True)

    def inverse(self, weights: Arrays, x: Array) -> Array:
        with self._blamed():
            found = self._module.call(weights, x, method="inverse")
            return self._checked("the result of its inverse", found, x, per_chain=False)


class UserCoordinate(UserModule):
    def __call__(self, weights: Arrays, x: Array) -> Array:
        with self._blamed():
            return self._checked("its result", self._module.call(weights, x), x, per_chain=True)
