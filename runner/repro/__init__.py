"""Writes a script that shows one failure without this project."""
