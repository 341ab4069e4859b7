"""The learned leapfrog, and the two kinds of layers that it may have."""
