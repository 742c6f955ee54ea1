"""Torch's operators, in forms that export."""
