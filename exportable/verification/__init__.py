"""Compare a graph with its model: choose shapes, run runtimes, compare, inspect the graph."""

from exportable.verification.report import Report, Trial

__all__ = ["Report", "Trial"]
