# @package _global_
# Wilson's plaquette action: c1 = 0.
c1: 0.0
