"""Faster forms of 3-D convolution."""
