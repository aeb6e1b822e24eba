# @package _global_
model:
  without: [view_probes]
