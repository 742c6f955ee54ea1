"""Patches of diffusers."""
