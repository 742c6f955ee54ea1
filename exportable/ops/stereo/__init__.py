"""Cost volumes and warping."""
