# @package _global_
# Iwasaki's action: c1 = -0.331.
c1: -0.331
