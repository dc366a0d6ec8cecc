"""Recorded sensor data as streams of stamped frames, and their labels."""
