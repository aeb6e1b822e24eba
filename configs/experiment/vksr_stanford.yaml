# @package _global_
# VKSR's sizes for the Stanford models, for model=kernel_field. A mesh gives as many samples as the paper has points.
num_points_in_paper: {Armadillo: 173000, xyzrgb_dragon: 3600000, xyzrgb_statuette: 5100000, lucy: 14000000}
data:
  num_points: ${oc.select:num_points_in_paper.${data.scene},null}
meshing:
  resolution: 1024
