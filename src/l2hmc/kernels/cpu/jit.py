"""Compiles LLVM IR for this very processor, and keeps the machine code on disk."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
from platformdirs import user_cache_path

_DIGEST_BYTES = 32
_engines: list[object] = []  # machine code lives as long as its engine


@cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return llvm.get_host_cpu_name(), features


def vector_bytes() -> int:
    features = _processor()[1].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


def cache_folder() -> Path:
    return Path(os.environ.get("L2HMC_CACHE") or user_cache_path("l2hmc"))


def compile_kernel(source: str) -> int:
    """The address of the source's function `kernel`."""
    name, features = _processor()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        name, features, opt=2, jit=True
    )
    key = hashlib.sha256(f"{llvm.llvm_version_info} {name} {features} {source}".encode())
    path = cache_folder() / f"{key.hexdigest()[:32]}.o"
    if (code := _cached(path)) is None:
        code = machine.emit_object(llvm.parse_assembly(source))
        _store(path, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address("kernel")


def _cached(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(code := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return code
    return None


def _store(path: Path, code: bytes) -> None:
    """Saves machine code with its digest. If that fails, the next run compiles it again."""
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        Path(file.name).replace(path)
