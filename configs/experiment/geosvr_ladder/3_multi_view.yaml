# @package _global_
defaults:
  - 2_patch_depth
  - _self_

loss:
  reprojection: {stop: 1}
  patches: {weight: 0.05}
