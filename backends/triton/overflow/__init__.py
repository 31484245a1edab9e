"""Finds 32-bit offsets that wrap, by following a few programs of a launch through its IR. search.py is the way in."""
