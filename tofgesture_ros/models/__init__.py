"""The shipped weights, and the reader of model files."""
