# @package _global_
# GeoSVR's settings for Mip-NeRF 360, over model=sparse_voxels preset=paper. It takes its multi-view terms at every
# third iteration; here they count at each, with a third of the weight.
model:
  megapixels: 2.0 # A quarter of the size outdoors, and half indoors.
  samples: 1
  degree: 3
  degree_every: 0
  learning_rates: {densities: 0.025}
  slow_from: 0.95
  prune_every: 0.05
  prune_between: [0.05, 0.9]
  prune_threshold: [1e-4, 0.05]
  dropout: none
  exposure_fits: []
loss:
  color: {weight: 0.2}
  point_color: {weight: 0.01}
  reprojection: {weight: 0.001, start: 0.5}
  patches: {weight: 0.005, start: 0.5}
