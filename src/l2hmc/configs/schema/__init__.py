"""The keys: their types, defaults and meanings, and the contradictions among them."""
