"""Gauge-equivariant layers, written once for any group and framework.

`l2hmc.layers.pytorch` and `l2hmc.layers.tensorflow` have the public classes.
"""
