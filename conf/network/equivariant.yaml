# The default: a gauge-equivariant learned leapfrog, whose weights serve any volume.
kind: equivariant
