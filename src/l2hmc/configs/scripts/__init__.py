"""The classes and helpers with which a script builds a config by hand."""
