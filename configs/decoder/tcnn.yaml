# The same network in tiny-cuda-nn, which you build from its source. CUDA only.
defaults:
  - builtin
  - _self_

backend: tcnn
