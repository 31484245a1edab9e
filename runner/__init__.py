"""A declarative shape-matrix runner for accelerator kernels.

The command line and the file formats are the public interface. The modules here are internal.
"""
