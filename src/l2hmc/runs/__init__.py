"""A run: the objects that a config describes, its stages, their loop, and resuming."""
