"""The arrays that users give to the public functions, and the lattice that they lie on."""

from functools import lru_cache
from typing import Any

from l2hmc.errors import ConfigError
from l2hmc.groups import Group, group_of, names_of
from l2hmc.kernels.cuda.driver import missing_part
from l2hmc.lattice.fields import EngineName, Lattice
from l2hmc.ops import Array
from l2hmc.ops.choice import NUMPY, Home, located, ops_at
from l2hmc.storage.limits import available_cores
from l2hmc.time_slices import SHORTEST_OPEN_TIME

COMPLEX_TYPES = {"float32": "complex64", "float64": "complex128"}
_SINGLE = ("float32", "complex64")


@lru_cache(8)
def _lattice(
    home: Home,
    group: Group,
    shape: tuple[int, ...],
    dtype: str,
    threads: int,
    by_parity: bool,
    is_open: bool,
) -> Lattice:
    ops, has_cuda = ops_at(home), home.device.startswith(("cuda", "gpu")) and not missing_part()
    engine: EngineName = "cpu" if ops.on_cpu else "cuda" if has_cuda else "portable"
    threads = threads or available_cores()
    return Lattice(
        ops, group, shape, dtype, engine, threads=threads, by_parity=by_parity, is_open=is_open
    )


def is_number_type(dtype: str, with_complex: bool) -> bool:
    """Half precision is too coarse for a gauge field."""
    return dtype.startswith(("int", "uint")) or dtype in (
        *COMPLEX_TYPES,
        *(COMPLEX_TYPES.values() if with_complex else ()),
    )


class Links:
    """A user's links. NumPy's are taken in float64, and a tensor keeps its precision.

    NumPy's matrices are open in time if their last time links are zero, as in a file.
    """

    def __init__(
        self, x: Any, threads: int = 0, by_parity: bool = False, boundary: str = "periodic"
    ) -> None:
        if boundary not in ("periodic", "open"):
            raise ConfigError(f"boundary={boundary!r}: use periodic or open")
        self._given, self.home = located(x)
        ops, shape = ops_at(self.home), tuple(self._given.shape)
        group, dtype = group_of(shape[1:]), ops.dtype_name(self._given)
        if not (group and all(shape) and is_number_type(dtype, not group.abelian)):
            raise ConfigError(
                "links are real [chain, 2, T, X] for U(1), or complex [chain, 4, T, X, Y, Z, N, N] "
                f"for {names_of(abelian=False)}, in single or double precision, "
                f"not {dtype} {list(shape)}"
            )
        precision = "float32" if self.home != NUMPY and dtype in _SINGLE else "float64"
        self._has_zeros = (
            self.home == NUMPY and not group.abelian and not self._given[:, 0, -1].any()
        )
        if (is_open := self._has_zeros or boundary == "open") and shape[2] < SHORTEST_OPEN_TIME:
            raise ConfigError(f"open boundaries need T of at least {SHORTEST_OPEN_TIME}")
        layout = (precision, threads or ops.threads(), by_parity, is_open)
        self.lattice = _lattice(self.home, group, shape[2:][: group.dimensions], *layout)
        self.chains = shape[0]

    def field(self) -> Array:
        """The links in the lattice's own layout."""
        x = self._cast(self._given, not self.lattice.group.abelian)
        return self.lattice.packing.pack_links(self.lattice.filled(x) if self._has_zeros else x)

    def public(self, field: Array) -> Array:
        """The inverse of `field`, for other links on this lattice."""
        x = self.lattice.packing.unpack_links(field)
        if self._has_zeros:
            x[:, 0, -1] = 0
        return x

    def _cast(self, a: Array, is_complex: bool) -> Array:
        dtype = self.lattice.dtype
        return self.lattice.ops.astype(a, COMPLEX_TYPES[dtype] if is_complex else dtype)

    def beside(
        self, name: str, values: Any, axes: dict[str, tuple[int, ...]], is_complex: bool
    ) -> Array:
        """Another argument, in the links' precision. `axes` names its sizes after the chains."""
        array, home = located(values)
        if home != self.home:
            raise ConfigError(f"{name} is {home}, and must be {self.home}, as the links are")
        shape = (self.chains, *(size for sizes in axes.values() for size in sizes))
        dtype = self.lattice.ops.dtype_name(array)
        if tuple(array.shape) != shape or not is_number_type(dtype, is_complex):
            names = ", ".join(["chain", *(axis for axis, sizes in axes.items() if sizes)])
            raise ConfigError(
                f"{name} is {dtype} {list(array.shape)}, and these links need "
                f"{'complex' if is_complex else 'real'} {list(shape)}, which is [{names}]"
            )
        return self._cast(array, is_complex)

    def number(self, name: str, value: Any) -> Array:
        """A number, or a tensor of one that may need a gradient, in the links' precision."""
        array, home = located(value)
        dtype = ops_at(home).dtype_name(array)
        if home not in (NUMPY, self.home) or tuple(array.shape) or not is_number_type(dtype, False):
            raise ConfigError(
                f"{name} is {home}, {dtype} {list(array.shape)}, and must be one real number"
            )
        ops, precision = self.lattice.ops, self.lattice.dtype
        return ops.asarray(array, precision) if home == NUMPY else ops.astype(array, precision)

    def result(self, values: Array) -> Array:
        """Sums are taken in float64, and returned in the links' precision."""
        return self.lattice.ops.astype(values, self.lattice.dtype)


def plain_number(name: str, value: Any) -> float:
    """It refuses a tensor, whose gradient would be lost."""
    array, home = located(value)
    if home != NUMPY or array.shape or array.dtype.kind not in "fiu":
        raise ConfigError(f"{name} must be a plain real number, and is {type(value).__name__}")
    return float(array)
