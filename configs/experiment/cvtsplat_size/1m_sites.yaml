# @package _global_
model:
  last_sites: 1000000
