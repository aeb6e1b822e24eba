# @package _global_
model:
  without: [environment]
