# @package _global_
defaults:
  - 1_base
  - _self_

loss:
  depth_prior: {stop: 1}
  prior_normal: {stop: 1}
