# HMC through a learned change of variables, in place of a learned leapfrog.
kind: flow
