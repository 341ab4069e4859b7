# @package _global_
# The Schwinger model with two flavours, on 32x32 at beta 6 and kappa 0.2544, where HMC freezes: the
# learned sampler, HMC and the winding hop.
defaults:
  - override /network: determinant
samplers: [eval, hmc, winding]
nchains: 16
quarks: {kappa: 0.2544}
steps: {nera: 1, nepoch: 400, extend_last_era: 1, therm: 40, test: 400, log: 1, print: 100}
annealing_schedule: {beta_init: 6.0, beta_final: 6.0}
dynamics: {group: U1, latvolume: [32, 32], nchains: 16}
