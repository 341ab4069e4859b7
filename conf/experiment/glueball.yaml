# @package _global_
# The mass of the 0++ glueball from the heat bath, on 8^4 at beta 5.7.
defaults: [ensemble, _self_]

precision: float32
nchains: 1
observables: [glueballs]
heatbath: {overrelax: 4, updates: 1}
steps: {therm: 200, test: 12000, print: 1000}
annealing_schedule: {beta_init: 5.7, beta_final: 5.7}
dynamics: {latvolume: [8, 8, 8, 8]}
flow: {time: 0}
save_gauge: {every: 0}
