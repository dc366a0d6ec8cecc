"""From scores to events, and from several sources to one stream."""
