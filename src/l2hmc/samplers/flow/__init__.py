"""HMC through a learned change of variables."""
