# @package _global_
# The learned bias against the heat bath and tempering, at large N: SU(6) with Wilson's action on
# 10^4 at beta 25.3, in float32.
defaults:
  - override /network: bias
precision: float32
samplers: [eval, heatbath, tempering]
nchains: 1
heatbath: {thermalise: 60}
steps: {nera: 1, nepoch: 1000, extend_last_era: 1, therm: 3, test: 60, log: 8, print: 20}
annealing_schedule: {beta_init: 25.3, beta_final: 25.3}
dynamics: {group: SU6, latvolume: [10, 10, 10, 10], nchains: 1}
flow: {time: 2.0, step: 0.15}
hmc: {tune_seconds: 20}
