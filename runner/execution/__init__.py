"""The path of a job in a worker."""
