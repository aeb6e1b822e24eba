# @package _global_
# The first rung of GeoSVR's cumulative ablation, for model=sparse_voxels: SVRaster's terms alone. The others need a prior.
model:
  dropout: none
loss:
  depth_prior: {stop: 0, options: {uncertain_from: null}}
  prior_normal: {stop: 0}
  reprojection: {stop: 0}
  patches: {weight: 0}
  rectification: {weight: 0}
  scaling: {weight: 0}
