"""Files are pooled only if they belong to one group, one lattice, one action and one coupling."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from l2hmc.analysis.gamma import gamma_method
from l2hmc.ensemble.finding import listed
from l2hmc.ensemble.measuring import Entry
from l2hmc.ensemble.ordering import Chain, File
from l2hmc.groups import GROUPS
from l2hmc.storage.gauge.field import QUARK_ENTRIES

_LABELS = {"latvolume": "volume", "action_terms": "action term", "flavours": "flavour"}
_LABELS |= {"csw": "clover term", "quark_boundary": "quark boundary condition"}
_LABELS["boundary"] = "boundary condition"
_OF_THE_LATTICE = ("group", "latvolume", "boundary")
_FAR_FILE, _FAR_CHAIN = 10, 6  # in standard deviations


def _stated(file: File, name: str) -> str | None:
    if name == "latvolume":
        return "x".join(map(str, file.entry[name]))
    if name in ("group", "boundary"):
        return file.entry[name]
    if name == "flavours" and "action" in file.header and "kappa" not in file.header:
        return "0"
    found: Any = file.header.get(name)
    return found.lower() if isinstance(found, str) else found if found is None else f"{found:.7g}"


def one_theory(files: list[File], is_known: Callable[[File], bool]) -> tuple[list[File], list[str]]:
    """The files of the most common theory, and a message on each other one.

    The theory of the files that `is_known` from an earlier analysis comes first.
    """
    messages = []
    for name in (*_OF_THE_LATTICE, "beta", "c1", "action", "action_terms", *QUARK_ENTRIES):
        kinds = Counter(kind for file in files if (kind := _stated(file, name)) is not None)
        if len(kinds) < 2:
            continue
        known = {_stated(file, name) for file in files if is_known(file)}
        usual, *others = sorted(kinds, key=lambda kind: (kind not in known, -kinds[kind]))
        for kind in others:
            names = listed(file.path for file in files if _stated(file, name) == kind)
            messages.append(
                f"mixed {_LABELS.get(name, name)}s: {names} with {kind}, "
                f"left out beside those with {usual}"
            )
        files = [file for file in files if _stated(file, name) in (usual, None)]
    return files, messages


def _spread(plaquette: float, entry: Entry) -> float:
    """The standard deviation of one file's plaquette at weak coupling. It is seldom much larger."""
    group = GROUPS[entry["group"]]
    modes = group.algebra_width * (group.dimensions - 1) * math.prod(entry["latvolume"])
    return max(1 - plaquette, 1e-6) * math.sqrt(2 / modes)


def _mean(chain: Chain, spread: float) -> tuple[float, float]:
    series = np.array([file.plaquette for file in chain])
    found = gamma_method(series).mean
    return series.mean(), max(found["error"], spread / math.sqrt(len(chain))) if found else spread


def without_strangers(chains: list[Chain]) -> tuple[list[Chain], list[str], list[str]]:
    """Leaves out files of an unstated theory whose plaquette is far from that of the others.

    It also returns a message on those, and a notice on the others of an unstated theory.
    """
    files = [file for chain in chains for file in chain]
    wanted = {"beta", *(name for file in files for name in file.header if name == "action")}
    stated = [file for file in files if wanted <= file.header.keys()]
    if len(stated) == len(files):
        return chains, [], []
    centre = float(np.quantile([file.plaquette for file in stated or files], 0.5, method="lower"))
    spread = _spread(centre, files[0].entry)

    def is_unstated(file: File) -> bool:
        return not wanted <= file.header.keys()

    def is_near(file: File) -> bool:
        return not is_unstated(file) or abs(file.plaquette - centre) <= _FAR_FILE * spread

    near = [kept for chain in chains if (kept := list(filter(is_near, chain)))]
    mean, error = _mean(stated or max(near, key=len), spread)

    def agrees(chain: Chain) -> bool:
        own, own_error = _mean(chain, spread)
        close = abs(own - mean) <= max(_FAR_CHAIN * math.hypot(error, own_error), spread)
        return close or not all(map(is_unstated, chain))

    kept_chains = list(filter(agrees, near))
    pooled = {file.path: file for chain in kept_chains for file in chain}
    far = [f"{file.path} ({file.plaquette:.5f})" for file in files if file.path not in pooled]
    message = (
        f"left out: {listed(far)}, whose headers do not state their theory, and whose plaquettes "
        f"are far from the {mean:.5f} of the others"
    )
    unsure = [path for path, file in pooled.items() if stated and is_unstated(file)]
    notice = f"pooled by their plaquettes, as they do not state their theory: {listed(unsure)}"
    return kept_chains, [message] * bool(far), [notice] * bool(unsure)
