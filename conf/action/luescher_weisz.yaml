# @package _global_
c1: -0.08333333333333333
