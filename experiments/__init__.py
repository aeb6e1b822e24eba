"""Benchmarks and checks. Run one as `python -m experiments.NAME`."""
