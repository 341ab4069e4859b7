# @package _global_
# The learned bias against HMC, where the charge of QCD is frozen: two heavy flavours at kappa 0.12,
# with DBW2 on 8^4 at beta 0.93, in float32.
defaults:
  - override /network: bias
c1: -1.4088
precision: float32
samplers: [eval, hmc]
nchains: 1
quarks: {kappa: 0.12}
heatbath: {thermalise: 100}
steps: {nera: 1, nepoch: 1000, extend_last_era: 1, therm: 10, test: 300, log: 4, print: 50}
annealing_schedule: {beta_init: 0.93, beta_final: 0.93}
dynamics: {group: SU3, latvolume: [8, 8, 8, 8], nchains: 1}
flow: {time: 2.0, step: 0.15}
hmc: {tune_seconds: 10}
