# The defaults. docs/keys.md explains each key.
defaults:
  - _self_
  - network: equivariant
  - conv: none
  - experiment: null
  - action: null
  - mode: default
  - sweep: null
  - launcher: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

format: 3
name: null
outdir: null
load: null
save: true
restore: true
remeasure: false
trust: false
figures: true
checkpoint_seconds: 5

framework: pytorch
precision: null
compile: true
kernels: true
threads: null
device: null
seed: null
rng: native

backend: null
ranks: null
split: 1
port: null
rank_timeout: 300
compression: none
ds_config_path: null
ds_config: null

start: null
start_sha256: null
beta: null
c1: 0.0
action_terms: []
samplers: null
observables: []
keep: []
skip: []
nchains: 128
winding: 0
compare_winding: true
gradient_accumulation_steps: 1
stages: []
callbacks: []

profile: false
print_config: false
ignore_warnings: false
debug_mode: false
default_mode: null
width: null

use_wandb: false
init_wandb: null
init_aim: false
aim_repo: null
use_tb: false
tracker_timeout: 60
wandb:
  setup:
    id: null
    group: null
    tags: []
    mode: null
    resume: allow
    entity: null
    project: l2hmc
    save_code: false
    sync_tensorboard: false
    settings: null
    config: null

steps:
  nera: 3
  nepoch: 300
  extend_last_era: 2
  therm: 100
  test: 4000
  adaptive: null
  log: 1
  print: 500
  window: null

annealing_schedule:
  beta_init: 4.0
  beta_final: 6.0
  betas: null
  dynamic: false
  patience: 1

dynamics:
  group: U1
  latvolume: [16, 16]
  boundary: periodic
  nchains: 64
  integrator: leapfrog
  nleapfrog: 2
  eps: 0.08
  eps_fixed: false
  eps_hmc: null
  merge_directions: true
  use_separate_networks: true
  use_split_xnets: true
  use_ncp: true
  verbose: false

quarks:
  flavours: 0
  kappa: null
  mass: null
  csw: 0.0
  boundary: antiperiodic
  max_iterations: 20000

hmc:
  integrator: null
  nleapfrog: null
  masses: null
  inner_steps: null
  solver: null
  tolerance: null
  action_tolerance: null
  twist: null
  jitter: 0.1
  tune_seconds: 8

heatbath:
  overrelax: null
  updates: null
  thermalise: 0

tempering:
  replicas: null
  defect: null
  ladder: null
  local: null
  cycles: null
  tune_seconds: 20

bias:
  coordinate: null
  move: null
  smearing: null
  proposals: null
  sweeps: null
  local: null
  cycles: null
  step_size: null
  tolerance: 0.3

flow:
  time: scales
  step: 0.1
  every: 1

wilson_loops:
  max_r: null
  max_t: null
  smearing: ape
  steps: 20
  weight: null
  off_axis: true

glueballs:
  steps: [2, 6, 12, 20]

mesons:
  kappa: []
  csw: null
  sources: 4
  every: 1

diffusion:
  moves: 0
  nsteps: 20
  fit_steps: 400

save_gauge:
  every: 0
  format: null

network:
  kind: equivariant
  custom: null
  masks: null
  patch: null
  sweeps: null
  basis_size: 8
  units: [16, 16]
  activation_fn: relu
  dropout_prob: 0.0
  use_batch_norm: false

transformation:
  custom: null
  sweeps: 1
  width: 8
  length: 2.0
  step_size: null

net_weights:
  x: {s: 1.0, t: 1.0, q: 1.0}
  v: {s: 1.0, t: 1.0, q: 1.0}

loss:
  charge: smooth
  charge_weight: 1.0
  plaq_weight: 0.1
  rmse_weight: 0.0
  aux_weight: 0.0
  aim_weight: 1000.0
  dh_weight: 0.1
  use_mixed_loss: false
  use_log_loss: null
  terms: []

learning_rate:
  lr_init: 0.008
  lr_final: null
  warmup: 0
  schedule: cosine
  clip_norm: 1.0
  monitor: loss
  mode: auto
  patience: 3
  cooldown: 0
  factor: 0.5
  min_delta: 0.0
  min_lr: 0.0
  verbose: false

optimizer:
  name: adam
  weight_decay: 0.0
  momentum: 0.0
  groups: []
  reference_batch: null
  collapse_acceptance: 0.02

# l2hmc keeps its own run folder, so Hydra writes nothing.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: outputs/${now:%Y%m%d-%H%M%S}-sweep
    subdir: .  # l2hmc names the folder of each job by its swept values
  job:
    chdir: false
