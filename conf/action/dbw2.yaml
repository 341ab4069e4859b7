# @package _global_
# The DBW2 action: c1 = -1.4088.
c1: -1.4088
