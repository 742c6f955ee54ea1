"""How long exportable keeps its user waiting: `python -m benchmarks.waiting --help`."""
