"""Paths on the lattice, as data."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import combinations, permutations, product

from l2hmc.errors import ConfigError
from l2hmc.groups import Group

Step = tuple[int, int]  # a direction, and +1 or -1
Path = tuple[Step, ...]
Paths = tuple[Path, ...]
Offset = tuple[int, ...]
Signs = tuple[int, ...]  # those of the steps of a path

DIRECTIONS = "txyz"
MAX_LINKS = 12
SQUARE: Signs = (1, 1, -1, -1)


@cache
def rectangle(mu: int, nu: int, length: int, width: int = 1) -> Path:
    """The loop of `length` links along mu and `width` links along nu."""
    return ((mu, 1),) * length + ((nu, 1),) * width + ((mu, -1),) * length + ((nu, -1),) * width


@cache
def plaquettes(dimensions: int) -> Paths:
    return tuple(rectangle(mu, nu, 1) for mu, nu in combinations(range(dimensions), 2))


def rectangles(dimensions: int) -> Paths:
    """The 1x2 loops."""
    return tuple(rectangle(mu, nu, 2) for mu, nu in permutations(range(dimensions), 2))


def reverse(path: Path) -> Path:
    return tuple((mu, -sign) for mu, sign in reversed(path))


def parse_steps(text: str) -> Path:
    """Reads steps such as "x y -x". Case, commas and plus signs do not matter."""
    letters = re.sub(r"[\s,]", "", text.lower().replace("\N{MINUS SIGN}", "-"))
    if not re.fullmatch(rf"([+-]?[{DIRECTIONS}])+", letters):
        raise ConfigError(f"path={text}: write steps along t, x, y and z, such as x y -x -y")
    steps = re.findall(r"(-?)([a-z])", letters)
    return tuple((DIRECTIONS.index(letter), -1 if minus else 1) for minus, letter in steps)


def refuse_other_directions(text: str, path: Path, group: Group) -> None:
    if max(mu for mu, _ in path) >= group.dimensions:
        directions = " and ".join(DIRECTIONS[: group.dimensions])
        raise ConfigError(f"path={text}: {group.title} has only the directions {directions}")


def parse_path(text: str) -> Path:
    """Reads a closed path, such as "x y -x -y"."""
    path = parse_steps(text)
    if len(path) > MAX_LINKS:
        raise ConfigError(f"path={text} has {len(path)} links, and the limit is {MAX_LINKS}")
    if any(end := corners(path)[-1]):
        raise ConfigError(f"path={text} is not closed: it ends at (t, x, y, z) = {end}")
    if any(path[index - 1] == (mu, -sign) for index, (mu, sign) in enumerate(path)):
        raise ConfigError(f"path={text} steps straight back over a link: leave that pair out")
    return path


def corners(path: Path, dimensions: int = len(DIRECTIONS)) -> list[Offset]:
    """The sites that the path visits from the origin, with its start and its end."""
    sites: list[Offset] = [(0,) * dimensions]
    for mu, sign in path:
        sites.append(tuple(n + sign * (axis == mu) for axis, n in enumerate(sites[-1])))
    return sites


def links_of(path: Path, dimensions: int) -> list[tuple[Offset, int]]:
    """The site and direction of each link on the path, moved so that no coordinate is negative."""
    sites = corners(path, dimensions)
    lowest = [min(coordinates) for coordinates in zip(*sites, strict=True)]
    starts = (sites[index + (sign < 0)] for index, (_, sign) in enumerate(path))
    return [
        (tuple(n - low for n, low in zip(start, lowest, strict=True)), mu)
        for start, (mu, _) in zip(starts, path, strict=True)
    ]


@cache
def signs(path: Path) -> Signs:
    return tuple(sign for _, sign in path)


def _canonical(path: Path) -> Path:
    """One form for all the starting points and both senses of a loop, which share its Re tr."""
    forms = (way[n:] + way[:n] for way in (path, reverse(path)) for n in range(len(path)))
    return max(forms, key=lambda form: (signs(form), form))


def orientations(path: Path, dimensions: int) -> Paths:
    """The distinct loops that the rotations and reflections of the lattice make of this one."""
    images = (
        tuple((axes[mu], sign * flips[mu]) for mu, sign in path)
        for axes in permutations(range(dimensions))
        for flips in product((1, -1), repeat=dimensions)
    )
    return tuple(sorted({_canonical(image) for image in images}))


def by_signs(paths: Paths) -> list[Paths]:
    """Groups the paths that step forwards and backwards alike. Each group shares one kernel."""
    groups: dict[Signs, list[Path]] = {}
    for path in paths:
        groups.setdefault(signs(path), []).append(path)
    return [tuple(group) for group in groups.values()]


def static_c1(c1: float, terms: Iterable[tuple[Paths, float]]) -> float:
    """The c1 of rectangles that act on a static potential as c1 and these weighted loops do.

    For a wave along an axis, the action of the time links is a (k^2 - c1 k^4), with the lattice
    momentum k. The longest waves give a, and the shortest, with k = 2, then give c1.
    """
    longest, shortest = 1.0, 4 - 16 * c1
    for paths, coefficient in terms:
        for path, axis in product(paths, (1, 2, 3)):
            steps = zip(path, corners(path), strict=False)
            in_time = [(sign, site[axis]) for (mu, sign), site in steps if mu == 0]
            longest += coefficient / 3 * sum(sign * x for sign, x in in_time) ** 2
            shortest += coefficient / 3 * sum(sign * (-1) ** x for sign, x in in_time) ** 2
    return round(1 / 4 - shortest / (16 * longest), 12) if min(longest, shortest) > 0 else c1
