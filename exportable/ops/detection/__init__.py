"""Anchors, boxes, suppression, regions of interest and masks."""
