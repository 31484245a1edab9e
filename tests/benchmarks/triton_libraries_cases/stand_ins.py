import importlib.util
import sys


def bare(*packages):
    """Makes the files of each package importable without its __init__.py, which needs a GPU or other libraries."""
    for name in packages:
        sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
