"""What fixed code calls in place of Python's own conversions and choices."""
