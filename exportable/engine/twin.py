"""Where pickled twins look for their class. Nothing in the project imports this."""

from exportable.exporting.twins import blank_twin

__all__ = ["blank_twin"]
