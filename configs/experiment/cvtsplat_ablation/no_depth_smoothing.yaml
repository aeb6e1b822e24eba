# @package _global_
loss:
  depth_smoothness: {weight: 0}
