"""Worker processes: starting them, sending them requests, and noticing how they end."""
