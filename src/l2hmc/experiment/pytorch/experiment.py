"""The experiment in PyTorch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from l2hmc.build.framework import kernels_dominate, may_compile
from l2hmc.experiment.base import BaseExperiment
from l2hmc.experiment.pytorch.device import claim_device
from l2hmc.experiment.pytorch.learner import TorchLearner
from l2hmc.experiment.pytorch.network import TorchModule
from l2hmc.network.learner import LearnerClass
from l2hmc.ops import Ops
from l2hmc.ops.pytorch import TorchOps


class Experiment(BaseExperiment):
    _framework, _learner_class, _native_module = "pytorch", TorchLearner, TorchModule
    _claim_device = staticmethod(claim_device)

    def _distributed_learner_class(self) -> LearnerClass:
        if self.config.backend != "deepspeed":
            return TorchLearner
        from l2hmc.experiment.pytorch.deepspeed import DeepSpeedLearner

        return partial(DeepSpeedLearner, self.config, self._ranks)

    def _start_framework(self, threads: int) -> Ops:
        # Idle OpenMP threads spin, on the very cores that the kernels need.
        torch.set_num_threads(1 if kernels_dominate(self.config) else threads)
        return TorchOps(self._device.name, may_compile(self.config))

    def _trace(self, folder: Path, work: Callable[[], None]) -> dict[str, float]:
        with torch.profiler.profile() as profiler:
            work()
        profiler.export_chrome_trace(str(folder / "trace.json"))
        return {event.key: event.self_cpu_time_total / 1e6 for event in profiler.key_averages()}
