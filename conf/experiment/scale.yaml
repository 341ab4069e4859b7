# @package _global_
# t0, w0 and the topological susceptibility from the heat bath, on 12^4 at beta 5.96.
defaults: [ensemble, _self_]

precision: float32
nchains: 2
observables: [plaquette_energy, improved_charge]
heatbath: {overrelax: 4, updates: 30, thermalise: 200}
steps: {therm: 5, test: 150, print: 20}
annealing_schedule: {beta_init: 5.96, beta_final: 5.96}
dynamics: {latvolume: [12, 12, 12, 12]}
save_gauge: {every: 0}
