"""Hamiltonian Monte Carlo, and its tuning."""
