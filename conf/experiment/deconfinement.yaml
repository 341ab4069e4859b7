# @package _global_
# The Polyakov loop on 16^3 x 4. l2hmc -m experiment=deconfinement beta=5.68,5.69,5.70 finds the
# peak of its susceptibility.
defaults: [ensemble, _self_]

precision: float32
heatbath: {overrelax: 4, updates: 4, thermalise: 200}
steps: {therm: 200, test: 2500, print: 250}
annealing_schedule: {beta_init: 5.69, beta_final: 5.69}
dynamics: {latvolume: [4, 16, 16, 16]}
flow: {time: 0}
save_gauge: {every: 0}
