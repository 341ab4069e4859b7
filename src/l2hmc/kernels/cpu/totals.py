"""LLVM IR for the kernel of `Kernels.total`."""

from l2hmc.kernels.cpu.codegen import HEADER_WORDS
from l2hmc.kernels.cpu.instructions import Instructions


def total_source(dtype: str, lanes: int, stride: int, width: int, over_lanes: bool) -> str:
    """Its rows are the strips. Lanes are added in pairs, so that all get the same rounding."""
    ir, doubles = Instructions(dtype, lanes, stride), f"<{lanes} x double>"
    entry = f"[{width * stride} x double]"
    lines = ["define void @kernel(ptr %call) {", "entry:"]
    for word, name in enumerate(("%rows", "%sums", "%target"), HEADER_WORDS - 1):
        lines.append(f"{name}.at = getelementptr i64, ptr %call, i64 {word}")
        lines.append(f"{name} = load {'i64' if name == '%rows' else 'ptr'}, ptr {name}.at")
    lines += ["br label %row", "row:", "%i = phi i64 [0, %entry], [%next, %row]"]
    for n in range(width):
        lines.append(f"%old{n} = phi {doubles} [zeroinitializer, %entry], [%sum{n}.0, %row]")
    for n in range(width):
        lines += [
            f"%at{n} = getelementptr {entry}, ptr %sums, i64 %i, i64 {n * stride}",
            f"%part{n} = load {doubles}, ptr %at{n}, align 8",
            f"store {doubles} zeroinitializer, ptr %at{n}, align 8",
            f"%sum{n}.0 = fadd {doubles} %old{n}, %part{n}",
        ]
    lines += ["%next = add i64 %i, 1", "%more = icmp slt i64 %next, %rows"]
    lines += ["br i1 %more, label %row, label %done", "done:"]
    bits = (lanes.bit_length() - 1) * over_lanes
    for n in range(width):
        for bit in range(bits):
            order = ", ".join(f"i32 {lane ^ 2**bit}" for lane in range(lanes))
            own, vectors = f"%sum{n}.{bit}", f"{doubles} %sum{n}.{bit}, {doubles} poison"
            lines.append(f"{own}.other = shufflevector {vectors}, <{lanes} x i32> <{order}>")
            lines.append(f"%sum{n}.{bit + 1} = fadd {doubles} {own}, {own}.other")
        rounded = "bitcast" if doubles == ir.vector else "fptrunc"
        lines.append(f"%total{n} = {rounded} {doubles} %sum{n}.{bits} to {ir.vector}")
        lines += ir.store(f"%total{n}", f"%total{n}", "%target", n * stride)
    return "\n".join([*lines, "ret void }"])
