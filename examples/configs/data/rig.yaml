defaults:
  - path # recon's own, with masks, bounds, hold_out_every and the rest.
  - _self_

_target_: my_research.rig.RigSource
path: ${data.root}/${data.scene}
