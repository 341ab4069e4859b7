"""What a built-in sampler declares, so that only its folder, the registry and its keys name it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import xarray as xr

from l2hmc.analysis.findings import Finding
from l2hmc.configs.schema.config import Config
from l2hmc.distributed.ranks import Ranks
from l2hmc.figures import Shown
from l2hmc.groups import Group
from l2hmc.lattice.actions import Action
from l2hmc.lattice.fields import Lattice
from l2hmc.lattice.noise import Noise
from l2hmc.observables.measurer import Measurer
from l2hmc.ops import Array
from l2hmc.samplers.chains import Chains
from l2hmc.samplers.hmc.transition import HmcSettings, MolecularDynamics
from l2hmc.samplers.pilot import Tuning
from l2hmc.samplers.protocol import Context, State, Transition
from l2hmc.samplers.starts import Starts
from l2hmc.storage.checkpoint import Checkpoint
from l2hmc.storage.columns import Column, Columns, Row

Settings = TypeVar("Settings")

# Every training records these.
STEP_COLUMNS = {
    name: Column(long_name, per_chain=False)
    for name, long_name in {
        "beta": "beta",
        "era": "era",
        "epoch": "optimizer step within the era",
        "step": "optimizer step",
    }.items()
}


class Weights(Protocol):
    """What a learned sampler has learned. All ranks hold the same."""

    updates: int  # the training steps so far
    skipped: int  # and those that were left out

    def arrays(self) -> dict[str, Array]:
        """What a checkpoint keeps, besides the `counters`."""

    def counters(self) -> dict[str, Any]: ...

    def restore(self, checkpoint: Checkpoint, with_optimizer: bool) -> None: ...

    def finish(self) -> None:
        """It is called when a training ends."""


class Setup(Protocol):
    """The parts of a run that all its samplers share."""

    config: Config
    ranks: Ranks
    noise: Noise
    lattice: Lattice
    action: Action
    starts: Starts
    measurer: Measurer
    dynamics: MolecularDynamics

    @property
    def learned(self) -> Weights: ...

    @property
    def tuning(self) -> Tuning: ...

    def hops(self, count: int) -> Transition:
        """This many winding hops."""

    def moves(self, beta: float, hops: int = 0) -> Transition:
        """What follows each measured trajectory."""

    def coordinate(self) -> Any:
        """The module of `bias.coordinate`."""

    def spare_copies(self) -> float:
        """How many more copies of its links this rank can hold, with half its memory left free."""


class BuiltIn(ABC, Generic[Settings]):
    """Making one refuses a theory that it cannot sample. Its class methods need no run."""

    label: ClassVar[str]  # in tables and plots
    settings_type: ClassVar[Callable[..., Any]]  # makes its `Settings` from their names
    keys: ClassVar[Mapping[str, str]] = {}  # the config's key of each setting
    clocked: ClassVar[tuple[str, ...]] = ()  # settings tuned on the clock, which the config records
    draw_length: ClassVar[str | None] = None  # the one of those that sets the length of a draw
    check_keys: ClassVar[Mapping[str, Any]] = {}  # the values that `l2hmc check` gives its keys
    columns: ClassVar[Columns] = {}  # that it may record, in draws and in training
    needed_columns: ClassVar[tuple[str, ...]] = ()  # by its figures and warnings: always recorded
    adaptive: ClassVar[bool] = True  # whether the jumps of Q tell how many draws it needs
    why_cpu: ClassVar[str | None] = None  # why a GPU would not speed it up

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def given(self) -> dict[str, Any]:
        """The settings that apply to this run, with None for those that are left to the tuner."""
        return {name: self.setup.config[key] for name, key in self.keys.items()}

    def tuned(self, context: Context, given: dict[str, Any]) -> dict[str, Any]:
        """The `given` settings with the open ones filled in. All ranks must find the same."""
        return given

    def untuned(self, workable: HmcSettings) -> dict[str, Any]:
        """Settings that are good enough for `l2hmc check`. HMC works with the `workable` ones."""
        return {}

    def derived(self, settings: Settings) -> dict[str, Any]:
        """What follows from the settings, and is recorded beside them."""
        return {}

    @abstractmethod
    def transition(self, settings: Settings, context: Context) -> Transition: ...

    def advise(self, context: Context) -> None:
        """Before a new run, it may warn that another sampler would be better."""
        return None

    def first_checks(self, thorough: bool) -> Iterator[Finding]:
        """Tests that a user's module keeps it exact. A run makes them before it draws.

        `l2hmc check` is `thorough`, and tests the built-in module too.
        """
        return iter(())

    def checks(self, on_a_small_lattice: Self) -> Iterator[Finding]:
        """Its own tests, beyond those that every transition gets."""
        return iter(())

    @classmethod
    def serves(cls, group: Group) -> bool:
        return True

    @classmethod
    def needs_framework(cls, config: Config) -> bool:
        return True

    @classmethod
    def copies(cls, config: Config) -> float:
        """The copies of the links that it adds to this run's memory."""
        return 0

    @classmethod
    def doubts(cls, config: Config) -> Iterator[str]:
        """Why `l2hmc plan` cannot know its time to 30%."""
        return iter(())

    @classmethod
    def recognises(cls, history: xr.Dataset) -> bool:
        """Whether it has `figures` and `warnings` for this history. A user's may be built on it."""
        return False

    @classmethod
    def figures(cls, shown: Shown) -> list[partial]:
        """How to draw each of its own figures. A figure has the name of its function."""
        return []

    @classmethod
    def warnings(cls, history: xr.Dataset, entry: Mapping[str, Any]) -> Iterator[str]:
        """`entry` is the sampler's part of the summary."""
        return iter(())

    @classmethod
    def remedy(cls, stage: Mapping[str, Any]) -> str | None:
        """What would mend a stage of this sampler whose chains are stuck."""
        return None


class Training(Protocol):
    """The steps of one stretch of training."""

    columns: Columns
    has_converged: bool  # then it needs no more steps

    def start(self, x: Array | None, nchains: int, noise: Noise) -> State:
        """This rank's first chains, from the links x if those are given."""

    def warm_up(self, state: State, noise: Noise) -> None:
        """Makes a step that changes nothing, so that everything is compiled."""

    def step(self, chains: Chains, index: int, noise: Noise) -> tuple[Chains, Row | None]:
        """Step number `index`. It returns this rank's row, if the step is recorded."""


class Learned(BuiltIn[Settings]):
    """A sampler that `network.kind` chooses as `eval`."""

    label = "learned"
    ends_early: ClassVar[bool] = False  # whether its training ends once it has converged

    @classmethod
    @abstractmethod
    def first_weights(cls, setup: Any, seed: int | None) -> Weights: ...

    @abstractmethod
    def training(self, config: Config, notes: dict[str, Any]) -> Training:
        """`config` gives the steps and the betas. `notes` is JSON that the checkpoint keeps."""

    @classmethod
    def remedy(cls, stage: Mapping[str, Any]) -> str | None:
        if "updates" not in stage:
            return None
        return "Train it for longer, from a smaller dynamics.eps, or at this beta and volume."
