"""The experiment in TensorFlow."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import tensorflow as tf

from l2hmc.build.framework import may_compile
from l2hmc.experiment.base import BaseExperiment
from l2hmc.experiment.tensorflow.device import claim_device
from l2hmc.experiment.tensorflow.learner import TensorFlowLearner
from l2hmc.experiment.tensorflow.network import KerasModule
from l2hmc.ops import Ops
from l2hmc.ops.tensorflow import TensorFlowOps

_log = logging.getLogger(__name__)

# Below this, handing parts of one operation to other threads takes longer than the operation.
_NUMBERS_WORTH_SPLITTING = 2**18
_ENCLOSING = ("While", "StatelessWhile", "PartitionedCall", "StatefulPartitionedCall")


class Experiment(BaseExperiment):
    _framework, _learner_class, _native_module = "tensorflow", TensorFlowLearner, KerasModule
    _claim_device = staticmethod(claim_device)

    def _start_framework(self, threads: int) -> Ops:
        sites = math.prod(self.config.dynamics.latvolume) * self.config.rank_eval_chains
        split = sites * self.config.group.link_width >= _NUMBERS_WORTH_SPLITTING
        within, between = (threads, threads) if split else (1, threads)
        try:
            tf.config.threading.set_intra_op_parallelism_threads(within)
            tf.config.threading.set_inter_op_parallelism_threads(between)
        except RuntimeError:
            if self.config.threads and self._ranks.backend != "horovod":  # which has set them
                _log.warning("TensorFlow has started already, and keeps its own thread count.")
        # A compiled graph would hand the fields to the kernels through the host's memory.
        compiled = may_compile(self.config) and not self._device.cuda_kernels
        return TensorFlowOps(compiled, self._device.name)

    def _placement(self) -> AbstractContextManager:
        return tf.device(self._device.name)

    def _trace(self, folder: Path, work: Callable[[], None]) -> dict[str, float]:
        from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

        with tf.profiler.experimental.Profile(str(folder)):
            work()
        seconds: dict[str, float] = defaultdict(float)
        for plane in XSpace.FromString(max(folder.rglob("*.xplane.pb")).read_bytes()).planes:
            for event in (event for line in plane.lines for event in line.events):
                # Only an operation's event ends in ":<its type>".
                if found := re.fullmatch(
                    r"[^:]+: ?([A-Z]\w*)", plane.event_metadata[event.metadata_id].name
                ):
                    seconds[found[1]] += event.duration_ps / 1e12
        return {name: value for name, value in seconds.items() if name not in _ENCLOSING}
