# @package _global_
defaults:
  - /meshing/photos # Adds meshing.keep_unseen.

model:
  _target_: my_research.grid.GridMethod
  name: grid
  side: ${by_preset:{draft:24,standard:48}}
  megapixels: ${by_preset:{draft:0.004,standard:0.02}} # Photos are halved until the bounds cover no more.
  learning_rates: {densities: [1.0, 0.3], colors: [0.2, 0.05]} # By the names of the parameters, over the run.

loss:
  color:
    function: recon.losses.photometric.absolute_error
    weight: 1
  mask:
    function: recon.losses.photometric.mask_error
    weight: 1

trainer:
  max_steps: ${by_preset:{draft:60,standard:300}}
