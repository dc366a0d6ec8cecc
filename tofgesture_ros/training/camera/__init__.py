"""The camera's networks, examples, training task and export."""
