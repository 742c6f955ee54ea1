"""Patches of the image encoder of Segment Anything, and of copies of its helpers."""
