"""Patches of MONAI."""
