# @package _global_
model:
  without: [reflection_probes]
