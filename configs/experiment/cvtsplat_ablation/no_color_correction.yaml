# @package _global_
model:
  learning_rates: {response: 0, curves: 0}
