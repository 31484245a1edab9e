"""Reads users' files and values as plain data, however they were saved or spelt."""
