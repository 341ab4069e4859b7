# @package _global_
c1: -1.4088
