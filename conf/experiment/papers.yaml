# @package _global_
# The kind of set-up in the L2HMC papers: dense networks on 16x16, trained on jumps of sinQ alone.
defaults:
  - override /network: dense

steps: {nera: 4, nepoch: 2000, extend_last_era: 1}
annealing_schedule: {beta_init: 1.0, beta_final: 4.0}
loss: {use_log_loss: false, dh_weight: 0.0}
