# @package _global_
# The networks and the loss of the L2HMC papers.
network:
  kind: dense
dynamics:
  nleapfrog: 4
  eps: 0.08
loss:
  charge: sin
  plaq_weight: 0.0
learning_rate:
  lr_init: 0.001
