"""Proposals, the Metropolis step that makes them exact, and the tuning of HMC."""
