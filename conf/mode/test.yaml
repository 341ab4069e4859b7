# @package _global_
# Every stage in a few seconds, to try an installation.
compile: false
threads: 1  # on a busy machine, threads that wait for each other slow small arrays many times over
nchains: 8
steps: {nera: 2, nepoch: 5, extend_last_era: 1, therm: 10, test: 100}
dynamics: {nchains: 8}
hmc: {tune_seconds: 0.5}
