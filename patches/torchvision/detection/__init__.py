"""Faster, Mask and Keypoint R-CNN, RetinaNet, FCOS and SSD, part by part."""
