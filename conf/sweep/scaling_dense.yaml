# @package _global_
# l2hmc -m sweep=scaling_dense network=dense: the part of that study that dense networks can afford.
seed: 1
compare_winding: false
annealing_schedule: {beta_init: 3.0}
hmc: {tune_seconds: 3}
steps: {nepoch: 100, test: 1000, adaptive: true}

hydra:
  sweeper:
    params:
      annealing_schedule.beta_final: 3,4
