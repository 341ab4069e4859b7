"""The spellings of frameworks, engines and precisions. The first of each list is its name."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

SYNONYMS = {
    "pytorch": ["pytorch", "torch", "pt", "p"],
    "tensorflow": ["tensorflow", "tf", "tflow", "t"],
    "DDP": ["DDP", "ddp"],
    "mpi": ["mpi"],
    "horovod": ["horovod", "hvd", "hv", "h"],
    "deepspeed": ["deepspeed", "ds"],
}
FP64_SYNONYMS = ["float64", "fp64", "64", "double"]
FP32_SYNONYMS = ["float32", "fp32", "32", "single"]
FP16_SYNONYMS = ["float16", "fp16", "16", "half"]
BF16_SYNONYMS = ["bfloat16", "bf16", "b16", "bhalf"]
PRECISIONS = (FP64_SYNONYMS, FP32_SYNONYMS, FP16_SYNONYMS, BF16_SYNONYMS)


class _TorchTypes(Mapping[str, Any]):
    """PyTorch's type for each spelling of a precision. Looking one up imports torch."""

    def __init__(self) -> None:
        self._names = {word: words[0] for words in PRECISIONS for word in words}

    def __getitem__(self, spelling: str) -> Any:
        name = self._names[spelling]
        return getattr(import_module("torch"), name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


PT_DTYPES = _TorchTypes()
