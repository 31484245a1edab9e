"""Divides the segments of paged sequences among processors, and checks such a schedule from any library."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from runner.core.errors import RuleBroken

# A row, and a segment of it. Processor s works from entry s up to, but not including, entry s + 1.
Entry = tuple[int, int]


def make_schedule(segments: Sequence[int], processors: int) -> list[Entry]:
    """`segments` has the number of segments in each row. Past the last segment comes the entry (number of rows, 0)."""
    firsts = [0, *accumulate(segments)]
    starts = (firsts[-1] * processor // processors for processor in range(processors + 1))
    # `firsts` has one more entry than there are rows, so the end needs no case of its own.
    return [(row := bisect_right(firsts, start) - 1, start - firsts[row]) for start in starts]


def check_schedule(schedule: Sequence[Entry], segments: Sequence[int]) -> None:
    """A schedule must be in order, cover every segment once, and be balanced to within one segment."""
    firsts = [0, *accumulate(segments)]
    for processor, (row, segment) in enumerate(schedule):
        if not 0 <= row <= len(segments) or not 0 <= segment <= (segments[row] if row < len(segments) else 0):
            raise RuleBroken("schedule", f"entry {processor} is segment {segment} of row {row}, which does not exist")
    for number, (entry, following) in enumerate(pairwise(schedule)):
        if following < entry:
            raise RuleBroken("schedule", f"entries {number} and {number + 1} are out of order: {entry}, {following}")
    starts = [firsts[row] + segment for row, segment in schedule]
    if starts[0] != 0 or starts[-1] != firsts[-1]:
        raise RuleBroken("schedule", f"it covers segments {starts[0]} up to {starts[-1]}, but there are {firsts[-1]}")
    loads = [end - start for start, end in pairwise(starts)]
    if max(loads) - min(loads) > 1:
        raise RuleBroken("schedule", f"it is unbalanced: processors get from {min(loads)} to {max(loads)} segments")
