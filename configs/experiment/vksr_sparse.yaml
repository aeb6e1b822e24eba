# @package _global_
# VKSR's setting for 1,000 points, for model=kernel_field.
model:
  num_neighbors: ${by_preset:{standard:null,paper:128}}
