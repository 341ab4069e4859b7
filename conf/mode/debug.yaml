# @package _global_
# The real lattice for a few eager steps, each of them logged.
compile: false
debug_mode: true
print_config: true
nchains: 16
steps: {nera: 2, nepoch: 5, extend_last_era: 1, therm: 4, test: 10, print: 1}
dynamics: {nchains: 16, verbose: true}
hmc: {tune_seconds: 0.5}
