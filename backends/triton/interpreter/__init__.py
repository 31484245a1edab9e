"""Runs one launch on the CPU as a GPU would, on top of Triton's own interpreter. launch.py is the way in."""
