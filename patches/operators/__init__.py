"""Patches of torch operators and utilities, which apply to any model."""
