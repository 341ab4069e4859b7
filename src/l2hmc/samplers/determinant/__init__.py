"""Samplers of the Schwinger model that are judged on the exact determinant."""
