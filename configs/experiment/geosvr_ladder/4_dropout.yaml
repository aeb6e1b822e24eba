# @package _global_
defaults:
  - 3_multi_view
  - _self_

model:
  dropout: scale
