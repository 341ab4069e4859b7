"""Checks the arguments of a layer."""

from l2hmc.errors import ConfigError
from l2hmc.groups import GROUPS, Group
from l2hmc.lattice.arguments import Links
from l2hmc.ops import Array, Arrays
from l2hmc.ops.choice import located

MOST_CHANNELS = 4096


def group_named(name: str) -> Group:
    """It takes SU3, su(3) and the like."""
    key = "".join(filter(str.isalnum, str(name))).upper()
    if key not in GROUPS:
        raise ConfigError(f"group={name}: use one of {', '.join(GROUPS)}")
    return GROUPS[key]


def whole_number(name: str, value: int, least: int, most: int) -> int:
    if value not in range(least, most + 1):
        raise ConfigError(f"{name}={value}: use a whole number from {least} to {most}")
    return int(value)


def links_and_weights(
    group: Group, x: Array, weights: Arrays, by_parity: bool = False
) -> tuple[Links, Arrays]:
    """The weights are returned in the precision of the links."""
    lattice = (links := Links(x, by_parity=by_parity)).lattice
    if lattice.group is not group:
        raise ConfigError(
            f"this layer is for {group.title}, and the links are {lattice.group.title}"
        )
    given = {name: located(a) for name, a in weights.items()}
    for _, home in given.values():
        if home != links.home:
            raise ConfigError(f"x is {links.home}, and must be {home}, as the layer's weights are")
    return links, {name: lattice.ops.astype(a, lattice.dtype) for name, (a, _) in given.items()}
