# @package _global_
defaults:
  - 4_dropout
  - _self_

loss:
  rectification: {weight: 1e-5}
  scaling: {weight: 5e-7}
