# @package _global_
# l2hmc -m launcher=slurm: a Slurm job for each run, requeued at its time limit. Needs the submitit extra.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    name: l2hmc
    timeout_min: 240
    signal_delay_s: 300
    max_num_timeout: 100
    cpus_per_task: 4
