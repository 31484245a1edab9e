"""Reads users' files and values."""
