"""The stages of a run, their loop, and resuming."""
