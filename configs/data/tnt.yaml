# Tanks and Temples. data.scene is such as Barn.
defaults:
  - path
  - override /protocol@_global_.protocol: tnt
  - _self_

path: ${dataset_file:tnt,input,${data.root},${data.scene}}
