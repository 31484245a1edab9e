"""Sampling and statistics for timings."""
