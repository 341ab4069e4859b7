"""Networks, as `init` and `apply` over a flat dict of named arrays."""
