"""Finds, reads, validates and splits labelled recordings, without torch."""
