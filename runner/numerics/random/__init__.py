"""Judges ops that draw random numbers.

The reference's draws become inputs, so that it is an ordinary function. For each of a kernel's results we look for
draws that would give it, and judge it against the reference on those. Many calls then show the draws' distribution.
"""
