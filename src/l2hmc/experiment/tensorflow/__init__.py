"""The TensorFlow twin."""

import os

# TensorFlow reads these once, on import. Its start-up notices would bury the run's own, and
# oneDNN's set-up for an operation takes longer than the operation, at these sizes.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
