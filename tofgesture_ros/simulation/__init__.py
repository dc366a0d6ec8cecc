"""One moving human, seen by a ring or a camera."""
