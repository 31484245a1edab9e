"""Loads a kernel, and calls it once in guarded memory."""
