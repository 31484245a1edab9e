"""Kernels that are subtly wrong, and right ones that round in unusual ways. All are model-written."""
