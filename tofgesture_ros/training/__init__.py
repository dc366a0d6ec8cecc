"""The trainer, and each sensor's networks, data and loss. A robot never imports this."""
