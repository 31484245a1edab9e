"""Reads the descriptions of ops: op files, a case's own reference, and Python classes. Nothing here imports torch."""
