"""Users' own samplers, behind the protocols of the built-in ones."""

import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from l2hmc.lattice.fields import Lattice
from l2hmc.plugins.blocks import Block, blamed_on, constructor
from l2hmc.plugins.columns import chains_last, check_columns, checked_row, columns_of
from l2hmc.samplers import Context, Noise, State, Transition
from l2hmc.samplers.built_in import Setup
from l2hmc.samplers.metropolis import TrajectoryTransition
from l2hmc.samplers.on_host import OnHost
from l2hmc.samplers.protocol import Statistics
from l2hmc.storage.notes import StageNotes

Blamed = Callable[[], AbstractContextManager]


class UserSampler:
    """A block's object: a `Sampler`, a `Transition`, or else one with the simple NumPy `step`."""

    def __init__(self, block: Block, setup: Setup) -> None:
        self._block, self._setup = block, setup
        self._blamed = partial(blamed_on, "samplers", block)
        with self._blamed():
            arguments = {key: value for key, value in block.items() if key != "name"}
            self._target = constructor(arguments, lattice=setup.lattice)()
            if not hasattr(self._target, "prepare"):
                self._checked(self._target, setup.config.annealing_schedule.beta_final)

    def prepare(self, context: Context, notes: StageNotes) -> Transition:
        notes["block"] = dict(self._block)  # a resumed run must give this name the same block
        with self._blamed():
            found = self._target
            if hasattr(found, "prepare"):
                own = json.loads(json.dumps(notes.get("own", {})))
                found = found.prepare(replace(context, notes=own))
                notes["own"] = json.loads(json.dumps(own, allow_nan=False))
            return self._checked(found, context.beta)

    def _checked(self, found: Any, beta: float) -> Transition:
        setup = self._setup
        if not hasattr(found, "step"):
            raise TypeError(f"{type(found).__name__} has no method step")
        if not hasattr(found, "statistics"):
            found = _NumpyTransition(found, beta, setup.noise.at("trial"))
        check_columns(found.statistics, setup.measurer.sampled_columns)
        return _Guarded(found, setup.lattice, self._blamed)


class _NumpyTransition(Transition):
    """Calls `step(x, beta, rng)` on NumPy links. A trial step finds its statistics.

    With portable noise each chain is stepped on its own, so that ranks change no number.
    """

    def __init__(self, target: Any, beta: float, noise: Noise) -> None:
        self._target, self._lattice = target, noise.lattice
        self.name = type(target).__name__
        self.reversible = getattr(target, "reversible", False)
        self.force_evals = getattr(target, "force_evals", 0)
        trial = self._lattice.links_to_numpy(noise.links("hot", beta, 2))
        self.statistics = columns_of(self._call(trial, beta, noise.generator("step"))[1])

    def _call(self, x: np.ndarray, beta: float, rng: Any) -> tuple[np.ndarray, Statistics]:
        result = self._target.step(x, beta, rng)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError("step must return the new links and a dict of statistics")
        links = np.asarray(result[0])
        if links.shape != x.shape or links.dtype.kind not in self._lattice.group.link_dtype_kinds:
            raise ValueError(
                f"step returned {links.dtype} {list(links.shape)} for links {list(x.shape)}"
            )
        if not np.isfinite(links).all():
            raise ValueError("step returned links that are not finite")
        row = chains_last(result[1])
        return links, checked_row(columns_of(row), row, len(x))

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        lattice, x = self._lattice, self._lattice.links_to_numpy(state.x)
        if noise.portable:
            batches = list(zip(x[:, None], noise.per_chain("step", len(x)), strict=True))
        else:
            batches = [(x, noise.for_batch("step"))]
        links, rows = zip(*(self._call(batch, beta, rng) for batch, rng in batches), strict=True)
        moved = lattice.project(lattice.links_from_numpy(np.concatenate(links)))
        joined = {name: np.concatenate([row[name] for row in rows], -1) for name in rows[0]}
        return state._replace(x=moved), joined


class _Guarded(Transition):
    """Checks what a user's transition returns, and reports its errors with its block."""

    def __init__(self, transition: Any, lattice: Lattice, blamed: Blamed) -> None:
        self._transition, self._lattice, self._blamed = transition, lattice, blamed
        self.statistics = transition.statistics
        self.name = getattr(transition, "name", "") or type(transition).__name__
        self.reversible = getattr(transition, "reversible", False)
        self.settles = getattr(transition, "settles", False)
        self.force_evals = int(getattr(transition, "force_evals", 0))

    def start(self, state: State, beta: float, noise: Noise) -> State:
        if not hasattr(self._transition, "start"):
            return state
        with self._blamed():
            return self._checked(self._transition.start(state, beta, noise), state)

    def step(self, state: State, beta: float, noise: Noise) -> tuple[State, Statistics]:
        with self._blamed():
            copy = State(state.x, {name: a.copy() for name, a in state.extra.items()})
            moved, row = self._transition.step(copy, beta, noise)
            nchains = self._lattice.nchains(state.x)
            return self._checked(moved, state), checked_row(self.statistics, row, nchains)

    def parts(self) -> list[Transition]:
        parts = getattr(self._transition, "parts", lambda: [self._transition])()
        own = [part for part in parts if not isinstance(part, TrajectoryTransition | OnHost)]
        return [_Guarded(p, self._lattice, self._blamed) if p in own else p for p in parts]

    def _checked(self, state: State, before: State) -> State:
        if type(state.x) is not type(before.x) or state.x.shape != before.x.shape:
            raise ValueError("the state's x must be links in the lattice's own layout")
        nchains, extra = self._lattice.nchains(state.x), dict(state.extra)
        for name, value in extra.items():
            array = extra[name] = np.asarray(value)
            if not re.fullmatch(r"\w+", name, re.ASCII):
                raise ValueError(f"the name {name!r} in extra must be letters, digits or _")
            if array.shape[:1] != (nchains,) or array.dtype.kind not in "fciu":
                raise ValueError(f"extra[{name!r}] must be an array of numbers [{nchains}, ...]")
        return State(state.x, extra)
