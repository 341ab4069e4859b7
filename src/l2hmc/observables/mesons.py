"""The meson correlators of valence quarks, from stochastic sources."""

from collections.abc import Sequence

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.observables.protocol import Occasional
from l2hmc.ops import Array
from l2hmc.quarks.layout import Layout
from l2hmc.quarks.mesons import Correlators, stochastic_correlators
from l2hmc.quarks.operator import Couplings, Dirac
from l2hmc.quarks.solvers import MOST_ITERATIONS, BiCGStab
from l2hmc.storage.columns import Column

# The correlator falls by exp(-m T / 2), and the solution's error must stay far below that.
_USUAL_TOLERANCE, _MARGIN, _SMALLEST_TOLERANCE = 1e-8, 1e-3, 1e-14


class Mesons(Occasional):
    """With several `valence` quarks each column has the dimension kappa. All share their sources.

    A solve that fails gives NaN.
    """

    def __init__(
        self,
        lattice: Lattice,
        valence: Sequence[Couplings],
        sources: int,
        every: int = 1,
        most_iterations: int = MOST_ITERATIONS,
    ) -> None:
        self._layout, self._valence, self._sources = Layout(lattice.host), valence, sources
        self.every, self._most_iterations = every, most_iterations
        kappas = np.array([couplings.kappa for couplings in valence])
        self.attrs = {"mesons_kappa": kappas, "mesons_csw": valence[0].csw, "mesons_every": every}
        dims, coords = (
            ("kappa",) * (len(valence) > 1),
            {"kappa": kappas, "t": np.arange(lattice.shape[0])},
        )
        self.columns = {
            "pion": Column("correlator of the pion", (*dims, "t"), coords=coords),
            "axial": Column(
                "correlator of the axial current and the pion", (*dims, "t"), coords=coords
            ),
            "condensate": Column("Re Tr D^-1 / V", dims, coords=coords, tabled=False),
        }

    def measure(self, x: Array, noise: Noise) -> dict[str, np.ndarray]:
        gauge = self._layout.gauge
        x = x if gauge.framework is gauge.ops else gauge.framework.to_numpy(x)
        found = [self._correlators(Dirac(self._layout, x, own), noise) for own in self._valence]
        means = (np.mean(values, 1) for values in zip(*found, strict=True))
        return {
            name: a if len(found) > 1 else a[0] for name, a in zip(self.columns, means, strict=True)
        }

    @np.errstate(invalid="ignore")
    def _correlators(self, dirac: Dirac, noise: Noise) -> Correlators:
        """A chain whose correlator falls too far for the usual tolerance is solved again."""

        def solved(tolerance: float) -> Correlators:
            solver, generators = (
                BiCGStab(tolerance, self._most_iterations),
                noise.per_chain("mesons", dirac.nchains),
            )
            return stochastic_correlators(dirac, solver, generators, self._sources)

        found = solved(_USUAL_TOLERANCE)
        pion = found.pion.mean(0)
        steep = (
            _MARGIN * np.sqrt(pion.min(0, where=pion != 0, initial=np.inf) / pion.max(0))
            < _USUAL_TOLERANCE
        )
        if not steep.any():
            return found
        return Correlators(
            *(
                np.where(steep, *pair)
                for pair in zip(solved(_SMALLEST_TOLERANCE), found, strict=True)
            )
        )
