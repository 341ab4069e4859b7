# @package _global_
# l2hmc -m sweep=scaling: for each beta, train on 16x16, and measure those weights on three volumes.
seed: 1
annealing_schedule: {beta_init: 3.0}
hmc: {tune_seconds: 3}
steps: {test: 1000, adaptive: true}
stages:
  - {name: 16x16}
  - {name: 32x32, nchains: 32, dynamics: {latvolume: [32, 32]}, steps: {nera: 0}}
  - {name: 64x64, nchains: 16, dynamics: {latvolume: [64, 64]}, steps: {nera: 0}}

hydra:
  sweeper:
    params:
      annealing_schedule.beta_final: 3,4,5,6
