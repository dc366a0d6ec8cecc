"""A person in a work cell, ray-cast into the ring."""
