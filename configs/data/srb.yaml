# @package _global_
# The Surface Reconstruction Benchmark. data.scene is anchor, daratech, dc, gargoyle or lord_quas.
defaults:
  - path@data
  - override /protocol: points
  - _self_

data:
  path: ${dataset_file:srb,input,${data.root},${data.scene}}
reference: ${dataset_file:srb,reference,${data.root},${data.scene}}
