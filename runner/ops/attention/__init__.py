"""Dense and paged attention."""
