# DTU, in its own layout, IDR's or COLMAP's. data.scene is such as scan24.
defaults:
  - path
  - override /protocol@_global_.protocol: dtu
  - _self_

path: ${dataset_file:dtu,input,${data.root},${data.scene}}
