"""The experiment without a framework, for runs in four dimensions that train nothing."""

import cProfile
import pstats
from collections.abc import Callable
from pathlib import Path
from typing import Any

from l2hmc.build.devices import choose
from l2hmc.build.framework import Device
from l2hmc.build.registry import built_in
from l2hmc.configs.schema.config import Config
from l2hmc.errors import ConfigError
from l2hmc.experiment.base import BaseExperiment
from l2hmc.kernels.cuda.driver import gpu_memories
from l2hmc.network.custom import NativeModule
from l2hmc.network.learner import Learner, UpdateRule
from l2hmc.ops import Arrays, Ops
from l2hmc.ops.numpy import NumpyOps


def needs_no_framework(config: Config) -> bool:
    on_kernels, known = config.kernels and not config.group.abelian, built_in(config)
    named = [known.get(str(entry)) for entry in config.samplers or ["eval"]]
    untrained = all(sampler and not sampler.needs_framework(config) for sampler in named)
    uses_weights = config.trains or config.load or any(config.modules.values())
    alone = on_kernels and untrained and not uses_weights and config.backend in (None, "mpi")
    return bool(alone) and _device(config).name == "cpu"


def _device(config: Config, local_rank: int = 0) -> Device:
    """A framework holds the memory of a GPU, so this experiment serves the CPU alone."""
    absent = None if config.device or gpu_memories() else "no GPU was found"
    return Device(*choose(config, absent))


class _FixedWeights(Learner):
    """Keeps the weights and moments that a resumed run holds, and cannot train them."""

    def __init__(self, _ops: Ops, params: Arrays, _loss: Any, rule: UpdateRule, *_: Any) -> None:
        zeros = {name: 0 * a for name, a in params.items()}
        self.restore(params, dict.fromkeys(rule.moments, zeros), 0)

    def params(self) -> Arrays:
        return self._params

    def moments(self) -> dict[str, Arrays]:
        return self._moments

    def restore(self, params: Arrays, moments: dict[str, Arrays], updates: int) -> None:
        self._params, self._moments = params, moments

    def _refuse(self, *_: Any, **_named: Any) -> Any:
        raise ConfigError("this experiment loaded no framework to train with: add eval to samplers")

    evaluate = gradients = apply = _refuse


class Experiment(BaseExperiment):
    _learner_class, _claim_device = _FixedWeights, staticmethod(_device)
    _native_module = NativeModule  # a run with one has a framework

    def _start_framework(self, threads: int) -> Ops:
        return NumpyOps()

    def _trace(self, folder: Path, work: Callable[[], None]) -> dict[str, float]:
        with cProfile.Profile() as profiler:
            work()
        profiler.dump_stats(folder / "trace.prof")
        functions = pstats.Stats(profiler).get_stats_profile().func_profiles
        return {name: function.tottime for name, function in functions.items()}
