"""Name the line that stands between a model and a right graph."""

from exportable.diagnosis.replay import blame

__all__ = ["blame"]
