"""Three engines for stencils: vector code for CPUs, CUDA for GPUs, and array operations."""
