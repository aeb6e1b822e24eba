# BlendedMVS, in its own layout or IDR's. data.scene is the scene's folder.
defaults:
  - path
  - override /protocol@_global_.protocol: blendedmvs
  - _self_

path: ${dataset_file:blendedmvs,input,${data.root},${data.scene}}
