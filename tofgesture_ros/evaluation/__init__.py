"""Scoring events against the truth."""
