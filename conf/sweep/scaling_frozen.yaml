# @package _global_
# l2hmc -m sweep=scaling_frozen: the last beta of that study, with a run long enough for HMC.
defaults:
  - scaling
  - _self_

steps: {test: 2000, adaptive: true}

hydra:
  sweeper:
    params:
      annealing_schedule.beta_final: "7"
