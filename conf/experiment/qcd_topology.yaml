# @package _global_
# The learned bias against HMC, where the charge of QCD is frozen: two heavy flavours at kappa 0.12,
# with DBW2 on 10^4 at beta 1.02, in float32.
defaults:
  - override /network: bias
c1: -1.4088
precision: float32
samplers: [eval, hmc]
nchains: 1
quarks: {kappa: 0.12}
heatbath: {thermalise: 100}
steps: {nera: 1, nepoch: 1000, extend_last_era: 1, therm: 5, test: 200, log: 4, print: 50}
annealing_schedule: {beta_init: 1.02, beta_final: 1.02}
dynamics: {group: SU3, latvolume: [10, 10, 10, 10], nchains: 1}
flow: {time: 2.0, step: 0.15}
hmc: {tune_seconds: 30}
