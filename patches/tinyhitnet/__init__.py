"""Patches of the stereo networks in zjjMaiMai/TinyHITNet."""
