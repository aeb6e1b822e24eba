# @package _global_
# The Stanford 3D Scanning Repository. data.scene is such as bunny, dragon or happy.
defaults:
  - path@data
  - override /protocol: points
  - _self_

data:
  path: ${dataset_file:stanford,input,${data.root},${data.scene}}
reference: ${dataset_file:stanford,reference,${data.root},${data.scene}}
