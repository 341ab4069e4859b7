"""Gauge-file formats, one a module. Each reads and writes one time slice at a time."""
