"""Intervals of time, as profilers give them."""

from collections.abc import Iterable


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of the union of intervals, which may nest or overlap."""
    total, reached = 0.0, -float("inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
