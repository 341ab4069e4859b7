# @package _global_
# An ensemble of SU(3) from the heat bath: 1000 draws of one chain, on 8^4 at beta 6.
# Set beta, dynamics.latvolume and save_gauge.every.
samplers: [heatbath]
nchains: 1
heatbath: {thermalise: 100}
steps: {nera: 0, therm: 10, test: 1000, print: 50}
annealing_schedule: {beta_init: 6.0, beta_final: 6.0}
dynamics: {group: SU3, latvolume: [8, 8, 8, 8], nchains: 1}
hmc: {tune_seconds: 4}
