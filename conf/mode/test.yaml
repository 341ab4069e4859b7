# @package _global_
# Every stage in a few seconds, to try an installation.
compile: false
nchains: 16
steps: {nera: 2, nepoch: 10, extend_last_era: 1, therm: 20, test: 200}
annealing_schedule: {beta_init: 1.5, beta_final: 2.0}
dynamics: {latvolume: [4, 4], nchains: 16, nleapfrog: 3}
hmc: {tune_seconds: 0.5}
