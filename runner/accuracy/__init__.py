"""Chooses which calls to make, and explains a failure."""
