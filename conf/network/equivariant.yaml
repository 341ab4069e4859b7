kind: equivariant
