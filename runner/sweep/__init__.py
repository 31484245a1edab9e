"""Fans jobs out to worker processes, and gathers their records."""
