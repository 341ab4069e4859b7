"""U(1) in two dimensions."""
