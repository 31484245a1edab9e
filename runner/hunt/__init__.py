"""Searches for shapes that break a kernel, and shrinks them. A loop in the parent, over the same pool."""
