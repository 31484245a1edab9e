"""Explains a wrong result: which check it belongs to, where it is wrong, and what may have caused that."""
