# @package _global_
loss:
  normal_smoothness: {weight: 0}
