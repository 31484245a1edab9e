"""Compiles and interprets Triton kernels for a chip that is not there. toolchain.py is the way in."""
