# @package model
# Follows data=dtu, for a model whose paper has settings for each benchmark.
benchmark: dtu
