# For eval.py: the run's own protocol, or `points` when there is no run.
# It lists them all, so that a setting of any of them can be given.
defaults:
  - blendedmvs
  - dtu
  - tnt
  - points
