"""The runner as Python functions."""
