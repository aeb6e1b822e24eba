# @package _global_
model:
  without: [gradient_modulation]
