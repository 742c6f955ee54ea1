"""Patches of torchvision."""
