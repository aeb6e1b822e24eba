# @package _global_
loss:
  structure: {weight: 0}
