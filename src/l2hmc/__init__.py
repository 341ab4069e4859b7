"""Exact learned Hamiltonian Monte Carlo for lattice gauge theory.

The public names are those of docs/python.md. Everything else is private and may change.
"""

__version__ = "0.2.0"
