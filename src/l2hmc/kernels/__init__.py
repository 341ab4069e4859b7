"""Three engines for stencils: vector code for CPUs, CUDA for GPUs, and array operations.

They know the widths of fields, and nothing of gauge groups.
"""
