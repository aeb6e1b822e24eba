# @package _global_
defaults:
  - 3_multi_view
  - _self_

# Beside the ladder: the dropout that the paper describes, which leaves out voxels and not rays.
model:
  dropout: voxels
