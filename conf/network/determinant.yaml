# The Schwinger model: a learned model of the quarks' determinant, in place of a learned leapfrog.
kind: determinant
