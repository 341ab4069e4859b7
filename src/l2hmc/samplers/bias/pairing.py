"""Chooses the moves of the two replicas, and the usual numbers of those."""

import math
from functools import lru_cache, partial

from l2hmc.errors import ConfigError
from l2hmc.lattice.lumps import Lumps, Smearing, smearing_work
from l2hmc.lattice.sweeps import Sweeps
from l2hmc.lattice.window import Window
from l2hmc.samplers.bias.coordinate import Coordinate, CoordinateLevels
from l2hmc.samplers.bias.local import RADII, SHARES, LocalSweeps
from l2hmc.samplers.bias.moves import (
    BiasedHmc,
    FilteredSweeps,
    Move,
    Trajectories,
    gauge_trajectories,
    quark_trajectories,
)
from l2hmc.samplers.bias.paired import Paired, Settings, Watcher
from l2hmc.samplers.bias.potential import LEVELS, Bias
from l2hmc.samplers.heatbath.transitions import HeatBath
from l2hmc.samplers.hmc.quark_dynamics import QuarkDynamics
from l2hmc.samplers.hmc.transition import MolecularDynamics, Settling
from l2hmc.samplers.on_host import placed
from l2hmc.samplers.protocol import Transition
from l2hmc.samplers.starts import SETTLING_STEPS

_LOCAL_OVER_REST = 2


class Pairing:
    """Makes the transitions for one theory, on the lattice of its `dynamics`.

    `move` is the key `bias.move`. With `unsettled`, new chains are far from equilibrium.
    """

    def __init__(
        self,
        dynamics: MolecularDynamics,
        move: str | None,
        unsettled: bool,
        coordinate: Coordinate | None = None,
    ) -> None:
        self.dynamics, self.lattice, self._unsettled = dynamics, dynamics.lattice, unsettled
        self.coordinate = coordinate
        kind = partial(CoordinateLevels, coordinate) if coordinate else Lumps
        self.lumps = lru_cache(1)(partial(kind, self.lattice))
        self.window = lru_cache(2)(self._window)
        self.heat_bath = self.sweeps = None
        self.has_quarks = isinstance(dynamics, QuarkDynamics)
        try:
            if not self.has_quarks:
                sweeps = Sweeps(dynamics.action)
                self.heat_bath = HeatBath(sweeps)
                self.sweeps = None if move == "hmc" else sweeps
        except ConfigError as error:
            if move in ("overrelax", "local"):
                raise ConfigError(f"bias.move={move} needs the heat bath, and {error}") from None

    def _window(self, smearing: Smearing, chains: int) -> Window:
        assert self.sweeps
        return Window(self.sweeps, smearing.steps, RADII, chains)

    def usual_proposals(self, bias: Bias) -> int:
        """They take a few times as long as one update of the plain replica."""
        if self.sweeps:
            return 8 if bias.local else 16
        return 4 if self.has_quarks else 1

    def usual_sweeps(self, bias: Bias) -> int:
        """They take half the work of measuring their result, or all of it if most are accepted."""
        work = self.sweeps.work() * (1 if bias.local else 2) if self.sweeps else math.inf
        return max(math.ceil(smearing_work(self.lattice, bias.smearing) / work), 1)

    def usual_local(self, bias: Bias, sweeps: int) -> int:
        """They take some times the work of the rest of a move."""
        if not (bias.local and self.sweeps):
            return 1
        window = self.window(bias.smearing, 1)
        each = sum(share * window.work(region) for region, share in enumerate(SHARES))
        rest = sweeps * self.sweeps.work() + smearing_work(self.lattice, bias.smearing)
        return math.ceil(_LOCAL_OVER_REST * rest / each)

    def _move(self, bias: Bias, settings: Settings) -> Move:
        if not self.sweeps:
            return BiasedHmc(self.lattice, self.trajectories(settings))
        if not bias.local:
            return FilteredSweeps(self.sweeps, settings.sweeps)
        windows = partial(self.window, bias.smearing)
        return LocalSweeps(self.sweeps, windows, settings.sweeps, settings.local)

    def first_step_size(self, beta: float) -> float | None:
        """The one that tuning starts from, or None if `Settings.step_size` is not used."""
        return None if self.sweeps or self.has_quarks else self.dynamics.action.stable_step(beta)

    def trajectories(self, settings: Settings) -> Trajectories:
        if isinstance(self.dynamics, QuarkDynamics):
            assert settings.hmc
            return quark_trajectories(self.dynamics, settings.hmc)
        assert settings.step_size
        return gauge_trajectories(self.dynamics, settings.step_size)

    def transition(
        self, bias: Bias, settings: Settings, watcher: Watcher | None = None
    ) -> Transition:
        """It takes the links of the run's framework."""
        move = self._move(bias, settings)
        plain = self.heat_bath or self.trajectories(settings)([])
        lumps = partial(self.lumps, bias.smearing)
        paired = Paired(self.lattice, lumps, plain, move, bias, settings, watcher)
        if self.coordinate:
            paired.attrs = {
                **paired.attrs,
                "bias_coordinate": self.coordinate.value_of(LEVELS).tolist(),
            }
        paired.opening = (
            [self.heat_bath or Settling(self.dynamics)] * SETTLING_STEPS * self._unsettled
        )
        return placed(paired, self.lattice)

    @property
    def plain(self) -> Transition:
        """It brings links of the run's framework close to the plain distribution."""
        return placed(self.heat_bath, self.lattice) if self.heat_bath else self.dynamics.settling
