"""Moves the parts of split lattices to one rank's disk, and back, for files of whole lattices."""

from collections.abc import Sequence

import numpy as np

from l2hmc.distributed.protocol import Communicator
from l2hmc.lattice.partition import Partition
from l2hmc.storage.scratch import large_array


def collected(
    engine: Communicator, partition: Partition, own: np.ndarray, axis: int, shares: Sequence[slice]
) -> np.ndarray:
    """On the engine's rank 0, the whole of arrays [chain, ..., t, x, ...], as a `large_array`.

    Time is at `axis`, and each group of ranks has one of the `shares` of the chains. The other
    ranks get their own array back.
    """
    if engine.rank:
        for index in np.ndindex(own.shape[:axis]):
            engine.exchange([(0, np.ascontiguousarray(own[index]))], [])()
        return own
    middle, rest = own.shape[1:axis], own.shape[axis + 2 :]
    whole = large_array((shares[-1].stop, *middle, *partition.shape[:2], *rest), own.dtype)
    for rank in range(engine.size):
        group, part = divmod(rank, engine.size // len(shares))
        chains, held = whole[shares[group]], tuple(map(len, partition.held(part)[:2]))
        for index in np.ndindex(chains.shape[:axis]):
            found = np.empty((*held, *rest), own.dtype) if rank else own[index]
            if rank:
                engine.exchange([], [(rank, found)])()
            chains[index][partition.selection(0, part)] = found
    return whole


def handed_out(
    group: Communicator, partition: Partition, whole: np.ndarray | None, own: np.ndarray
) -> None:
    """Fills each rank's links [direction, t, x, ...] from the `whole` ones of the group's first."""
    for mu, links in enumerate(own):
        if whole is None:
            group.exchange([], [(0, links)])()
            continue
        links[...] = whole[mu][partition.selection(0)]
        for rank in range(1, group.size):
            part = np.ascontiguousarray(whole[mu][partition.selection(0, rank)], own.dtype)
            group.exchange([(rank, part)], [])()
