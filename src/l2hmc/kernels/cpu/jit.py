"""Compiles LLVM IR for this very processor, and keeps the machine code on disk."""

from functools import cache

import llvmlite.binding as llvm

from l2hmc.kernels.cache import cached_code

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


def compile_kernel(source: str) -> int:
    """The address of the source's function `kernel`."""
    name, features = _processor()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        name, features, opt=2, jit=True
    )
    code = cached_code(
        f"{llvm.llvm_version_info} {name} {features} {source}",
        lambda: machine.emit_object(llvm.parse_assembly(source)),
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address("kernel")
