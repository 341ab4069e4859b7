"""Parallel tempering, and its use on a defect in the boundary conditions."""
