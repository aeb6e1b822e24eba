defaults:
  - _self_
  - model: kernel_field
  - meshing: default
  - protocol: points
  - data: path

preset: auto # draft, standard, fine or paper. auto is standard on a CPU and fine on a GPU.
seed: 0
device: auto # cpu or cuda
reference: null # The true surface. When it is known, the run scores itself.

hydra:
  job:
    name: train
  output_subdir: null # run.json holds the resolved config.
  run:
    dir: outputs/${hydra:runtime.choices.model}/${label:${data.scene},${data.path}}-${digest:data,model,preset,seed}
