"""Patches of the code that research projects have copied from Microsoft's Swin Transformer."""
