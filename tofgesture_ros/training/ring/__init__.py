"""Training the ring's recogniser."""
