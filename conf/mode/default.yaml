# @package _global_
# The whole run.
{}
