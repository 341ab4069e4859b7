# @package _global_
c1: 0.0
