"""Ops that work on each row by itself."""
