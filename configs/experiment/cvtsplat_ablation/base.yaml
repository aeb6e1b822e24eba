# @package _global_
# CVTSplat's table 4, for model=cvt. Each other file here leaves one part out.
