"""A large case is judged block by block, if its reference gives the same results that way.

Each block is a small case of its own, which fits a cache. Its expected values are dropped once it has been judged.
"""
