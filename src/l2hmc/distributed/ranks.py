"""The ranks of a run, and what they do together. Every rank must make the same calls."""

import json
import math
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from l2hmc.distributed.protocol import Alone, Communicator
from l2hmc.errors import L2hmcError
from l2hmc.launch import Launch

Named = dict[str, np.ndarray]
Result = TypeVar("Result")


class Ranks:
    """With `split`, that many ranks share each lattice. They form a group, which decides alike.

    `rank` and `size` then count the groups, and each group adds to a sum once.
    """

    def __init__(
        self,
        engine: Communicator | None = None,
        backend: str | None = None,
        launch: Launch | None = None,
        split: int = 1,
    ) -> None:
        self.engine, self.backend, self.launch = engine or Alone(), backend, launch or Launch()
        self.rank, self.size, self.split = (
            self.engine.rank // split,
            self.engine.size // split,
            split,
        )
        self.is_root, self._parent = self.engine.rank == 0, os.getppid()
        self.is_alone, self.leads = self.engine.size == 1, self.engine.rank % split == 0
        self.group = self.engine.group(split) if split > 1 else None

    def has_lost_torchrun(self) -> bool:
        """Whether torchrun started this process, and has died since."""
        return "TORCHELASTIC_RUN_ID" in os.environ and os.getppid() != self._parent

    def _exchange(self, call: Callable[[np.ndarray], Result], data: np.ndarray) -> Result:
        try:
            return call(data)
        except Exception as error:  # each engine has errors of its own
            cause = str(error).strip().partition("\n")[0][:200]
            raise L2hmcError(f"rank {self.engine.rank} lost the other ranks: {cause}") from error

    def share(self, total: int, rank: int | None = None) -> slice:
        """This rank's chains, of `total`."""
        rank = self.rank if rank is None else rank
        return slice(total * rank // self.size, total * (rank + 1) // self.size)

    def sum(self, values: Any, dtype: Any = np.float64) -> np.ndarray:
        values = np.asarray(values, dtype)
        return self.count(values if self.leads else np.zeros_like(values), dtype)

    def count(self, values: Any, dtype: Any = np.float64) -> np.ndarray:
        """The sum over all processes."""
        values = np.asarray(values, dtype)
        return self._exchange(self.engine.sum, values.reshape(-1)).reshape(values.shape)

    def mean(self, values: Any) -> np.ndarray:
        return self.sum(values) / self.size

    def sum_each(self, arrays: Mapping[str, Any], dtype: Any = np.float64) -> Named:
        """In one message."""
        names = sorted(arrays)
        with np.errstate(over="ignore"):  # in float16: the step is then skipped
            total = self.sum(np.concatenate([np.ravel(arrays[name]) for name in names]), dtype)
        parts = np.split(total, np.cumsum([np.size(arrays[name]) for name in names])[:-1])
        found = {n: part.reshape(np.shape(arrays[n])) for n, part in zip(names, parts, strict=True)}
        return {name: found[name] for name in arrays}

    def any(self, flag: bool) -> bool:
        return flag if self.is_alone else bool(self.count(flag))

    def wait(self) -> None:
        self.any(False)

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value, which must be JSON."""
        if self.is_alone:
            return value
        text = np.frombuffer(json.dumps(value).encode() if self.is_root else b"", np.uint8)
        padded = np.pad(text, (0, int(self.sum(len(text))) - len(text)))
        return json.loads(self.sum(padded, np.float32).astype(np.uint8).tobytes())

    def agree(self, value: Any) -> bool:
        return not self.any(self.broadcast(value) != value)

    def gather(self, arrays: Mapping[str, Any], total: int, axis: int = -1) -> dict[str, Any]:
        """On rank 0, the arrays of all `total` chains; elsewhere, the rank's own. Scalars stay."""
        names = sorted(name for name, a in arrays.items() if np.ndim(a))
        if self.size == 1 or not names:
            return dict(arrays)
        own = {name: np.moveaxis(arrays[name], axis, 0) for name in names}
        record = np.dtype([(name, a.dtype, a.shape[1:]) for name, a in own.items()])
        chains = np.zeros(math.ceil(total / self.size), record)
        for name, a in own.items():
            chains[name][: len(a)] = a
        if (everyone := self._exchange(self.engine.gather, chains.view(np.uint8))) is None:
            return dict(arrays)
        shares = (self.share(total, rank) for rank in range(self.size))
        parts = zip(everyone[:: self.split], shares, strict=True)
        chains = np.concatenate([data.view(record)[: s.stop - s.start] for data, s in parts])
        return {**arrays, **{name: np.moveaxis(chains[name], 0, axis).copy() for name in names}}
