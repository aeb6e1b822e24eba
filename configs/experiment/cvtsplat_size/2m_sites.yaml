# @package _global_
model:
  last_sites: 2000000
