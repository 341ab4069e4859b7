"""Gauge groups: what can be said of a link without its neighbours."""

from l2hmc.groups.protocol import Group
from l2hmc.groups.su2 import SU2
from l2hmc.groups.su3 import SU3
from l2hmc.groups.sun import SUN
from l2hmc.groups.u1 import U1

MOST_COLOURS = 8
_EVERY = (U1(), SU2(), SU3(), *map(SUN, range(4, MOST_COLOURS + 1)))
GROUPS: dict[str, Group] = {group.name: group for group in _EVERY}


def group_of(links_shape: tuple[int, ...]) -> Group | None:
    """The group whose links, for one chain and in the public layout, have this shape."""
    for group in GROUPS.values():
        directions, rest = links_shape[:1], links_shape[1 + group.dimensions :]
        has_all_axes = len(links_shape) == 1 + group.dimensions + len(group.link_shape)
        if has_all_axes and directions == (group.dimensions,) and rest == group.link_shape:
            return group
    return None


def names_of(abelian: bool) -> str:
    """The groups of one kind, such as "SU2 to SU8"."""
    first, *others = (name for name, group in GROUPS.items() if group.abelian == abelian)
    return " to ".join([first, *others[-1:]])


__all__ = ["GROUPS", "MOST_COLOURS", "Group", "group_of", "names_of"]
