"""Patches of the code that research projects have copied from the Video Swin Transformer."""
