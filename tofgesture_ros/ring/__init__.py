"""The ring's geometry and its streaming recogniser."""
