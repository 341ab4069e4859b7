"""What every format reads into, and the checks on it."""

import math
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from l2hmc.storage.limits import memory_limit
from l2hmc.storage.scratch import is_on_disk, large_copy

MAX_EXTENT = 4096
COLOURS = range(2, 9)  # of SU(N)
# Loose enough for single-precision links that were stored again in double precision.
_UNITARITY_TOLERANCE = 1e-4
_OUTLIER_FACTOR = 1000
QUARK_ENTRIES = {"flavours": int, "kappa": float, "csw": float, "quark_boundary": str}
# The header entries that are written, and kept by a conversion.
METADATA: dict[str, Any] = {
    **{"action": str, "beta": float, "c1": float, "trajectory": int},
    **{"action_terms": str, "effective_c1": float, "run": str, "sampler": str, "chain": int},
    **{"replica": int, "replicas": int, "forgot_start": int, "acceptance": float, "charge": float},
    **QUARK_ENTRIES,
    "solver_failed": int,
}


class Refusal(ValueError):
    """Why a file cannot be used. Whoever knows its name adds that."""


@dataclass
class GaugeField:
    """One configuration: complex [4, T, X, Y, Z, N, N] or real [2, T, X], as precise as stored."""

    links: np.ndarray
    format: str
    metadata: dict[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    plaqs: float = math.nan
    link_trace: float = math.nan
    boundary: str = "periodic"  # or "open": the time links that leave the last slice are zero
    # What the header says of `plaqs` and `link_trace`, each with a tolerance.
    _claims: dict[str, tuple[float, float]] = field(default_factory=dict, repr=False)
    _checksummed: bool = field(default=True, repr=False)
    _last_row_is_rebuilt: bool = field(default=False, repr=False)  # because the file lacks it
    _mend: str = field(default="", repr=False)  # what to do if a claim is wrong

    @property
    def latvolume(self) -> tuple[int, ...]:
        return self.links.shape[1 : 1 + len(self.links)]

    @property
    def group(self) -> str:
        """As in `dynamics.group`."""
        return "U1" if self.links.ndim == 3 else f"SU{self.links.shape[-1]}"


def check_colours(colours: int) -> None:
    if colours not in COLOURS:
        raise Refusal(
            f"it holds another gauge group or field: {colours} colours, "
            f"not {COLOURS[0]} to {COLOURS[-1]}"
        )


def typed_metadata(entries: dict[str, Any]) -> dict[str, Any]:
    """Other writers put anything in these entries, and none is needed to read the links."""
    metadata = {}
    for name, kind in METADATA.items():
        try:
            metadata[name] = kind(entries[name])
        except (KeyError, ValueError, TypeError, OverflowError):
            continue
    return {k: v for k, v in metadata.items() if not isinstance(v, float) or math.isfinite(v)}


def check_size(latvolume: tuple[int, ...], site_bytes: int, found: int) -> None:
    """Before anything is allocated."""
    if not all(1 <= extent <= MAX_EXTENT for extent in latvolume):
        raise Refusal(f"its extents {list(latvolume)} are not all between 1 and {MAX_EXTENT}")
    expected = math.prod(latvolume) * site_bytes
    if found != expected:
        cause = "it is truncated, or its header is wrong" if found < expected else "it is too long"
        raise Refusal(f"{cause}: expected {expected} bytes of links, found {found}")


def check_memory(needed: int) -> None:
    if needed > (limit := memory_limit()) and not is_on_disk():
        raise Refusal(
            f"it needs {needed / 1e9:.3g} GB of memory, and there are {limit / 1e9:.3g} GB"
        )


def _determinant(matrices: np.ndarray) -> np.ndarray:
    if matrices.shape[-1] > 3:
        return np.linalg.det(matrices)
    return (last_row(matrices[..., :-1, :]).conj() * matrices[..., -1, :]).sum(-1)


def last_row(rows: np.ndarray) -> np.ndarray:
    """The row that completes the others [..., N - 1, N] to an SU(N) matrix: their cofactors."""
    size = rows.shape[-1]
    if size == 3:  # this is ten times as fast
        return np.cross(rows[..., 0, :], rows[..., 1, :]).conj()
    minors = [(-1) ** (size - 1 + j) * np.linalg.det(np.delete(rows, j, -1)) for j in range(size)]
    return np.stack(minors, -1).conj()


def unitarity_defect(matrices: np.ndarray) -> np.ndarray:
    """How far each [..., rows, N] is from rows of an SU(N) matrix; infinite if it is not finite."""
    with np.errstate(all="ignore"):
        rows = matrices.astype(np.complex128)
        gram = rows @ rows.conj().swapaxes(-1, -2) - np.eye(rows.shape[-2])
        defect = abs(gram).max((-1, -2))
        if rows.shape[-2] == rows.shape[-1]:
            defect = np.maximum(defect, abs(_determinant(rows) - 1))
    return np.nan_to_num(defect, nan=np.inf)


def verify(stored: GaugeField) -> GaugeField:
    """Fills in `plaqs` and `link_trace`, once the links are in the group and match the header."""
    links, as_stored = stored.links, dict[str, float]()  # a header may give these instead
    if links.ndim == 3 and len(links) == 2 and links.dtype.kind == "f" and links.size:
        if not np.isfinite(links).all():
            raise Refusal("its links are not all finite")
        x0, x1 = links.astype(np.float64)
        cosines = np.cos(x0 + np.roll(x1, -1, 0) - np.roll(x0, -1, 1) - x1)
        stored.plaqs = float(cosines[: max(len(x0) - (stored.boundary == "open"), 1)].mean())
        stored.link_trace = float(np.cos([x0, x1]).mean())
    elif (
        links.shape[:1] + links.shape[5:] == (4, *links.shape[-1:] * 2)
        and links.dtype.kind == "c"
        and links.size
    ):
        check_colours(colours := links.shape[-1])
        rows = colours - stored._last_row_is_rebuilt
        if not links[0, -1].any():
            stored.boundary = "open"
        elif _has_quarks_sign(links, rows):
            as_stored["link_trace"] = _link_trace(links)
            links = stored.links = large_copy(links)
            links[0, -1, ..., :rows, :] *= -1
            stored.notices.append(
                "its last time links carry the -1 of antiperiodic quarks, which is removed"
            )
        _check_unitary(links, stored._checksummed, stored.boundary)
        stored.plaqs, as_stored["plaqs"] = plaquettes(links, stored.boundary)
        stored.link_trace = _link_trace(links)
    else:
        raise Refusal(
            "links are complex [4, T, X, Y, Z, N, N] or real [2, T, X], "
            f"not {links.dtype} {list(links.shape)}"
        )
    for name, (claimed, tolerance) in stored._claims.items():
        found = getattr(stored, name)
        if not any(abs(claimed - a) <= tolerance for a in (found, as_stored.get(name, found))):
            label = {"plaqs": "plaquette", "link_trace": "link trace"}[name]
            raise Refusal(
                f"its header gives the {label} {claimed:.12g}, and its links {found:.12g}"
                + stored._mend
            )
    return stored


def _link_trace(links: np.ndarray) -> float:
    return float(np.einsum("...ii->...i", links).real.mean(dtype=np.float64))


def _has_quarks_sign(links: np.ndarray, rows: int) -> bool:
    """Whether the stored `rows` of each time link that leaves the last slice have a factor -1."""
    colours = links.shape[-1]
    if colours % 2 == 0:  # -1 is in the group, so the sign cannot be told, and changes no loop
        return False
    if rows == colours:
        return bool(unitarity_defect(-links[0, -1]).max() < _UNITARITY_TOLERANCE)
    # With its last row rebuilt, such a link is in the group, but it spoils its plaquettes.
    ends = links[:, [-1, 0]]
    with np.errstate(all="ignore"):
        before = _slice_plaquettes(ends, 0)[0]
        ends[0, 0, ..., :rows, :] *= -1
        return bool(_slice_plaquettes(ends, 0)[0] - before > colours / math.sqrt(ends[0, 0].size))


def plaquettes(links: np.ndarray, boundary: str) -> tuple[float, float]:
    """The mean with the weights of the action, and that in which missing plaquettes count as 0.

    An open lattice has no plaquettes across its ends, and those that lie in them count half.
    """
    temporal, spatial = np.transpose([_slice_plaquettes(links, t) for t in range(links.shape[1])])
    plain = float(np.mean(temporal + spatial) / 2)
    if boundary == "periodic" or len(spatial) == 1:
        return plain, plain
    return float((temporal.sum() + np.trapezoid(spatial)) / (2 * len(spatial) - 2)), plain


def _check_unitary(links: np.ndarray, checksummed: bool, boundary: str) -> None:
    worst, place, slice_worsts = 0.0, (0, 0), []
    for mu, t in np.ndindex(links.shape[:2]):
        if boundary == "open" and (mu, t) == (0, links.shape[1] - 1):
            continue
        slice_worsts.append(float(unitarity_defect(links[mu, t]).max()))
        if slice_worsts[-1] > worst:
            worst, place = slice_worsts[-1], (mu, t)
    # With no checksum, one link far worse than the worst of most slices betrays damage.
    usual = 0.0 if checksummed else float(np.median(slice_worsts))
    if worst > min(
        _UNITARITY_TOLERANCE, _OUTLIER_FACTOR * max(usual, 1e-14) if usual else math.inf
    ):
        raise Refusal(
            f"its links are not unitary with determinant 1: one in direction {place[0]} "
            f"of time slice {place[1]} is off by {worst:.2g}"
        )


def _slice_plaquettes(links: np.ndarray, t: int) -> np.ndarray:
    """The mean temporal and spatial plaquette. One slice at a time needs little memory."""

    def link(mu: int, ahead: int | None = None) -> np.ndarray:
        found = links[mu, (t + (ahead == 0)) % links.shape[1]].astype(np.complex128)
        return np.roll(found, -1, ahead - 1) if ahead else found

    planes = combinations(range(4), 2)
    traces = [np.vdot(link(nu) @ link(mu, nu), link(mu) @ link(nu, mu)) for mu, nu in planes]
    return np.real(traces).reshape(2, 3).sum(1) / (3 * links[0, 0].size / links.shape[-1])
