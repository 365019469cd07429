"""Synthetic walkers, for demos, tests and benchmarks."""
