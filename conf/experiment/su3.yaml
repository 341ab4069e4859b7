# @package _global_
# SU(3) on 4^4 at beta 6, the smallest lattice with a published plaquette to check against.
# These are also the defaults of SU(N), with a beta that is matched to N.
nchains: 16
steps: {nera: 1, nepoch: 500, extend_last_era: 1, therm: 60, test: 1000, print: 100}
annealing_schedule: {beta_init: 6.0, beta_final: 6.0}
dynamics: {group: SU3, latvolume: [4, 4, 4, 4], nchains: 8, nleapfrog: 10, eps: null}
hmc: {tune_seconds: 40}
learning_rate: {lr_init: null}
loss: {charge_weight: 0.0, plaq_weight: 0.0, rmse_weight: 1.0}
