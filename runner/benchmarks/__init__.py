"""Public benchmarks: one folder for each format, and here what their problems have in common."""
