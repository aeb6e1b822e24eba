# @package _global_
# ShapeNet as Occupancy Networks prepared it. data.scene is CLASS/MODEL.
defaults:
  - path@data
  - override /protocol: points
  - _self_

data:
  path: ${dataset_file:shapenet,input,${data.root},${data.scene}}
reference: ${dataset_file:shapenet,reference,${data.root},${data.scene}}
