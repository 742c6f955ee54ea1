"""Patches of timm."""
