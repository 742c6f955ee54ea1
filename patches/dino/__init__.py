"""Patches of the code that research projects have copied from DINO and DINOv2."""
