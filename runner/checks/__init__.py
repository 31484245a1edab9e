"""Decides which calls of a kernel to make, and collects what they show."""
