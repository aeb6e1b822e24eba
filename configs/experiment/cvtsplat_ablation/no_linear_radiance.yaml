# @package _global_
model:
  without: [linear_radiance]
