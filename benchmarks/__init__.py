"""Benchmarks, run from the clone with `python -m`. docs/benchmarks.md has the method."""
