"""SU(3) in four dimensions."""
