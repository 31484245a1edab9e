"""Adapters to libraries, for the ops that have a plain reference. They differ only in names and layouts."""
