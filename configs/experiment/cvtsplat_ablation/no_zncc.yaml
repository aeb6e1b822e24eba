# @package _global_
loss:
  planar_zncc: {weight: 0}
  nonplanar_zncc: {weight: 0}
