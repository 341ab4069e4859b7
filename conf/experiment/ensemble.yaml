# @package _global_
# An ensemble of SU(3) from the heat bath: 1000 draws of one chain, on 8^4 at beta 6.
# It saves each draw as a gauge file. Set beta and dynamics.latvolume.
samplers: [heatbath]
nchains: 1
heatbath: {thermalise: 100}
steps: {nera: 0, therm: 10, test: 1000, print: 50}
annealing_schedule: {beta_init: 6.0, beta_final: 6.0}
dynamics: {group: SU3, latvolume: [8, 8, 8, 8], nchains: 1}
save_gauge: {every: 1}
hmc: {tune_seconds: 4}
