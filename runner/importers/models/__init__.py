"""Turns a model's config into cases."""
