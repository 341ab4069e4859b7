# @package _global_
# The static potential, r0 and the string tension from the heat bath, on 16^4 at beta 6.
defaults: [ensemble, _self_]

precision: float32
observables: [wilson_loops]
heatbath: {overrelax: 4, updates: 5, thermalise: 200}
steps: {therm: 5, test: 300, print: 20}
dynamics: {latvolume: [16, 16, 16, 16]}
flow: {time: 0}
save_gauge: {every: 0}
