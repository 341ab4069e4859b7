"""From a config to the objects of a run, and the registry of the built-in samplers."""
