# @package _global_
defaults:
  - /loss: [cvt]
  - /decoder@model.decoder: builtin

model:
  _target_: recon.training.cvt_method.CvtMethod
  name: cvt
  megapixels: 0.5
  doublings: [0.25, 0.6]
  crop_margin: 0.05
  pairs_per_step: 1
  num_neighbors: 8
  start: hull
  first_sites: 20000
  last_sites: 150000
  grading: 0.3
  growth: split
  grow_between: [0.1, 0.75]
  grow_every: 20
  move_every: 20
  bias: 0.1
  bias_width: [0.005, 0.001]
  stencil_size: 16
  smoothing: 0.5
  exact_gradients: true
  sharpness: [100, 200, 400, 700, 1000]
  reciprocal: false
  shading_moves_surface: true
  probe_side: 8
  environment_side: 64
  betas: [0.9, 0.99]
  learning_rates:
    sdf: [0.003, 0.002, 0.001, 0.0005, 0.00005]
    features: [0.05, 0.05, 0.01]
    probes: [0.01, 0.002]
    decoder: [0.01, 0.001]
    environment: 0.03
    curves: [0.005, 0.001]

trainer:
  max_steps: 1000
