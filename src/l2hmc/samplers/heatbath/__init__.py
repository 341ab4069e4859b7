"""The heat bath with overrelaxation."""
