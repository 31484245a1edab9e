"""Draws an op's inputs, and gets their expected results from its reference."""
