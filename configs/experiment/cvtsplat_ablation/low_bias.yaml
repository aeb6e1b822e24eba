# @package _global_
model:
  bias: 0.05 # The paper's a, which otherwise rises to 0.1.
