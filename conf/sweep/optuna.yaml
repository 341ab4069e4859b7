# @package _global_
# l2hmc -m sweep=optuna: search for the most effective samples a second, which every job
# returns. hydra.sweeper.params is its space. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    sampler: {seed: 0}
    params:
      dynamics.eps: interval(0.04, 0.14)
      dynamics.nleapfrog: range(1, 8)
      learning_rate.lr_init: tag(log, interval(0.002, 0.02))
