"""Exact jumps between the distant modes of any likelihood, proposed by a diffusion model.

The idea is that of Hunt-Smith et al., "Accelerating Markov Chain Monte Carlo sampling with
diffusion models". Their estimate of the proposal's density is replaced by exact path weights.
"""

from l2hmc.diffusion.sampler import sample

__all__ = ["sample"]
