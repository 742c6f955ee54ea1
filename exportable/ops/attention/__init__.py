"""Windows, relative positions and pooled attention."""
