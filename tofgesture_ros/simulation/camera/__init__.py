"""The simulated person as a camera sees them."""
