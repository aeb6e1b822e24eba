# @package _global_
# The input chooses: kernel_field for points, cvt for photos with masks, and sparse_voxels for other photos.
defaults:
  - kernel_field # Until the input is known.
