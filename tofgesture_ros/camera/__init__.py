"""Gestures from an ordinary camera: attention, onset, crop, differences, network."""
