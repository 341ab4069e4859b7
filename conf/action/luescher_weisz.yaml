# @package _global_
# The tree-level Symanzik action: c1 = -1/12.
c1: -0.08333333333333333
