"""The TensorFlow twin."""

import os

# TensorFlow reads this once, on import. Its start-up notices would bury the run's own.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
