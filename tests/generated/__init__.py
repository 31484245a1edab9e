"""Kernels that a program makes from a reference, by one change each. None of this uses the runner's own recording."""
