"""Two engines for stencils: fused SIMD code for CPUs, and array operations for any device."""
