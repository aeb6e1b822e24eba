# @package _global_
loss:
  indecision:
    function: my_research.losses.indecision
    weight: [0, 0.01] # Rising over the run.
    options: {power: 2}
