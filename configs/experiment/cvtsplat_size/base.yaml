# @package _global_
# CVTSplat's table 3, for model=cvt. preset=paper has 4M sites and 10,000 steps.
