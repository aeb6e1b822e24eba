# @package _global_
defaults:
  - 5_surface_terms
  - _self_

loss:
  depth_prior: {options: {uncertain_from: 0.1}}
