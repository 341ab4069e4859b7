"""DeepSpeed's engine, which sums, clips and applies the gradients, with ZeRO 0 to 2."""

import logging
import os
from collections.abc import Callable
from typing import Any

import torch

from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.deepspeed import TRANSLATED_BLOCKS
from l2hmc.configs.schema.keys import show
from l2hmc.configs.scripts.from_objects import as_config
from l2hmc.distributed.ranks import Ranks
from l2hmc.errors import ConfigError
from l2hmc.experiment.pytorch.learner import TorchLearner
from l2hmc.ops import Array, Arrays

# DeepSpeed's sections for what l2hmc decides, and the keys that do so.
_OURS = {
    "optimizer": "optimizer.name",
    "scheduler": "learning_rate.schedule",
    **dict.fromkeys(("fp16", "bf16", "amp", "torch_autocast"), "precision"),
}


def _source(config: Config) -> str:
    files = [f"ds_config_path={config.ds_config_path}"] if config.ds_config_path else []
    return " and ".join(files + ["ds_config"] * bool(config.ds_config))


def engine_settings(config: Config) -> dict[str, Any]:
    # The schema has checked that our own keys do the work of the translated blocks.
    own = {name: a for name, a in (config.ds_config or {}).items() if name not in TRANSLATED_BLOCKS}
    given, path = as_config(config).load_ds_config() | own, _source(config)
    derived = {
        "train_micro_batch_size_per_gpu": config.dynamics.nchains,
        "gradient_accumulation_steps": config.gradient_accumulation_steps,
        "train_batch_size": config.global_batch,
        "gradient_clipping": config.learning_rate.clip_norm or 0.0,
        "communication_data_type": "fp16" if config.compression == "fp16" else "fp32",
    }
    for key, value in derived.items():
        if given.get(key, "auto") not in ("auto", value):
            raise ConfigError(
                f"{path}: {key} is {show(given[key])}, but our keys make it {value}: remove it"
            )
    for section, key in _OURS.items():
        block = given.pop(section, None)
        if block and (not isinstance(block, dict) or block.get("enabled", True)):
            raise ConfigError(f"{path}: leave out {section}, and set {key}")
    if isinstance(tuning := given.get("autotuning"), dict) and tuning.get("enabled"):
        raise ConfigError(f"{path}: autotuning changes the batch size, which is dynamics.nchains")
    zero = given.get("zero_optimization") or {}
    if not isinstance(zero, dict) or zero.get("stage", 0) not in (0, 1, 2):
        raise ConfigError(f"{path}: zero_optimization.stage must be 0, 1 or 2")
    # Its buffers are sized for billions of parameters, and take gigabytes.
    zero = dict.fromkeys(("reduce_bucket_size", "allgather_bucket_size"), 2**22) | zero
    return given | derived | {"zero_optimization": zero, "zero_allow_untested_optimizer": True}


class _Module(torch.nn.Module):
    def __init__(self, params: Arrays) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(params.values())

    def forward(self, work: Callable[[], Array]) -> Array:
        return work()


def _local_rank(device: torch.device, ranks: Ranks) -> int:
    """DeepSpeed takes this number as that of its GPU."""
    return ranks.launch.local_rank if device.index is None else device.index


class DeepSpeedLearner(TorchLearner):
    exchanges = True

    def __init__(self, config: Config, ranks: Ranks, *arguments: Any) -> None:
        self._settings, self._ranks = engine_settings(config), ranks
        self._source = _source(config)
        super().__init__(*arguments)

    def _start(self) -> None:
        device = next(iter(self._params.values())).device
        os.environ.update(
            DS_ACCELERATOR=device.type,
            RANK=str(self._ranks.rank),
            WORLD_SIZE=str(self._ranks.size),
            LOCAL_RANK=str(_local_rank(device, self._ranks)),
        )
        import deepspeed

        self._deepspeed = deepspeed
        deepspeed.utils.logger.setLevel(logging.ERROR)
        # Its shared-memory reduction takes a minute to compile, and spins if a rank dies.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        deepspeed.init_distributed(
            "nccl" if device.type == "cuda" else "gloo", auto_mpi_discovery=False
        )
        try:
            self._engine = deepspeed.initialize(
                model=_Module(self._params), optimizer=self._optimizer, config=self._settings
            )[0]
        except (ValueError, TypeError, AssertionError, AttributeError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise ConfigError(
                f"DeepSpeed refuses {self._source or 'its settings'}: {cause}"
            ) from error
        self._sharded = self._engine.zero_optimization()
        # ZeRO finds the moments of its shards in its first step, but only those that exist by then.
        for shard in (p for group in self._optimizer.param_groups for p in group["params"]):
            zeros = {key: torch.zeros_like(shard) for key in self._moments.values()}
            self._optimizer.state[shard] = zeros | {"step": torch.tensor(0.0)}
        self._engine.global_steps = -1  # this step moves nothing, and is not counted
        self.apply({name: torch.zeros_like(p) for name, p in self._params.items()}, 0.0, 0)

    def moments(self) -> dict[str, Arrays]:
        if not self._sharded:
            return super().moments()
        whole = self._deepspeed.utils.safe_get_full_optimizer_state
        return {
            kind: {name: whole(p, key) for name, p in self._params.items()}
            for kind, key in self._moments.items()
        }

    def restore(self, params: Arrays, moments: dict[str, Arrays], updates: int) -> None:
        if not self._sharded:
            return super().restore(params, moments, updates)
        for name, p in self._params.items():
            p.detach().copy_(params[name])
            self._deepspeed.utils.safe_set_full_fp32_param(p, params[name])
            for kind, key in self._moments.items():
                self._deepspeed.utils.safe_set_full_optimizer_state(p, moments[kind][name], key)
        for state in self._optimizer.state.values():
            state["step"] = torch.tensor(float(updates))

    def gradients(self, inputs: Any) -> tuple[Arrays, Any]:
        self._inputs = inputs
        return super().gradients(inputs)

    def apply(self, gradients: Arrays, lr: float, updates: int) -> float:
        for group in self._optimizer.param_groups:
            group["lr"] = lr * group["lr_scale"]
        engine = self._engine

        def loss() -> Array:
            """The engine wants one, and averages over the ranks. This has our gradient."""
            if (
                engine.flops_profiler_enabled()
                and engine.global_steps == engine.flops_profiler_profile_step()
            ):
                self.evaluate(self._inputs)  # the profiler sees only what runs in here
            return self._ranks.size * sum((p * gradients[n]).sum() for n, p in self._params.items())

        with torch.enable_grad():
            engine.set_gradient_accumulation_boundary(True)
            engine.backward(engine(loss), scale_wrt_gas=False)
        norm = None
        if not self._sharded:
            norm = torch.nn.utils.get_total_norm([p.grad for p in self._params.values()])
        self._engine.step()
        return float(self._engine.get_global_grad_norm() if norm is None else norm)

    def finish(self) -> None:
        if self._settings.get("comms_logger", {}).get("enabled"):
            self._deepspeed.comm.log_summary()
