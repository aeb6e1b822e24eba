# @package _global_
# Trains the kernel field across a ShapeNet split, and then meshes data.scene, which is kept out of the training.
defaults:
  - kernel_field
  - _self_

model:
  learn: true
  split:
    root: ${data.root}
    name: train # ROOT/CLASS/NAME.lst names the models, or mesh files, one a line.
    num_points: ${data.num_points} # Of each shape's input. Train as sparse and as noisy as you will reconstruct.
    noise: ${data.noise}
    held_out: ${data.path}

trainer:
  max_steps: 1000
