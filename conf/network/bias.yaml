# SU(N): a learned bias on the lumps of the field, in place of a learned leapfrog.
kind: bias
