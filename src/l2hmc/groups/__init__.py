"""Gauge groups: what can be said of a link without its neighbours."""

from l2hmc.groups.protocol import Group
from l2hmc.groups.su3 import SU3
from l2hmc.groups.u1 import U1

GROUPS: dict[str, Group] = {group.name: group for group in (U1(), SU3())}


def group_of(links_shape: tuple[int, ...]) -> Group | None:
    """The group whose links, for one chain and in the public layout, have this shape."""
    for group in GROUPS.values():
        directions, rest = links_shape[:1], links_shape[1 + group.dimensions :]
        has_all_axes = len(links_shape) == 1 + group.dimensions + len(group.link_shape)
        if has_all_axes and directions == (group.dimensions,) and rest == group.link_shape:
            return group
    return None


__all__ = ["GROUPS", "Group", "group_of"]
