# @package _global_
# One coupling of a continuum limit of the susceptibility, from the heat bath.
# `l2hmc plan experiment=continuum betas=5.85,5.96,6.05` gives the lattices of the others.
defaults: [ensemble, _self_]

precision: float32
nchains: 1
heatbath: {overrelax: 4, updates: 6}
steps: {therm: 60, test: 1500, print: 100}
annealing_schedule: {beta_init: 5.85, beta_final: 5.85}
dynamics: {latvolume: [10, 10, 10, 10]}
save_gauge: {every: 0}
