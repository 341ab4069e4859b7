# @package _global_
# QCD with two flavours of Wilson quarks, on 8^4 at beta 5.6 and kappa 0.153: HMC, with mesons.
samplers: [hmc]
observables: [mesons]
nchains: 1
quarks: {kappa: 0.153}
steps: {nera: 0, therm: 60, test: 400, print: 20}
annealing_schedule: {beta_init: 5.6, beta_final: 5.6}
dynamics: {group: SU3, latvolume: [8, 8, 8, 8], nchains: 1}
flow: {time: 2.0}
