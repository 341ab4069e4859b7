# @package _global_
# The learned bias against HMC and the heat bath, where the charge of SU(3) starts to freeze:
# DBW2 on 8^4 at beta 0.95, in float32.
defaults:
  - override /network: bias
c1: -1.4088
precision: float32
samplers: [eval, hmc, heatbath]
nchains: 2
heatbath: {thermalise: 100}
steps: {nera: 1, nepoch: 1500, extend_last_era: 1, therm: 20, test: 300, log: 4, print: 50}
annealing_schedule: {beta_init: 0.95, beta_final: 0.95}
dynamics: {group: SU3, latvolume: [8, 8, 8, 8], nchains: 2}
flow: {time: 2.0, step: 0.15}
hmc: {tune_seconds: 20}
