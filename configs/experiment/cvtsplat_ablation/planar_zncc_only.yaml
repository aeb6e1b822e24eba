# @package _global_
loss:
  planar_zncc: {stop: 1}
  nonplanar_zncc: {weight: 0}
