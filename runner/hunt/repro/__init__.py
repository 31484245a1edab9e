"""Scripts that repeat one failing call without this project. script.py is the way in."""
