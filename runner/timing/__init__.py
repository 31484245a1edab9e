"""Sampling, statistics and the roofline."""
