# @package _global_
# l2hmc -m launcher=local: the jobs of launcher=slurm, all at once on this machine.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  launcher:
    name: l2hmc
    timeout_min: 240
