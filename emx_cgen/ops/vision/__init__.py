"""Operators that decode, resample and crop images, and filter detections."""
