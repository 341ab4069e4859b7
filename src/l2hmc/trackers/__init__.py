"""Experiment trackers. Each runs in a process of its own, so that it cannot harm the run."""
