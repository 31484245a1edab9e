"""Calls a kernel under probing conditions, judges what it returns, and explains what is wrong."""
