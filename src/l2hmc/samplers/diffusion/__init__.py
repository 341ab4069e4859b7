"""Exact proposals from a diffusion model."""
