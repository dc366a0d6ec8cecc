"""Errors, shared types, stamps, topic names, files and every node's settings."""
