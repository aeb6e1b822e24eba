# Mip-NeRF 360. data.scene is such as garden. It has no reference surface: score it with eval.py protocol=images.
defaults:
  - path
  - _self_

path: ${dataset_file:mip360,input,${data.root},${data.scene}}
hold_out_every: 8
