"""Keeps jobs that share inputs together: in the order of a run, in a shard, and in a batch."""

from collections.abc import Callable, Hashable, Iterator, Sequence

from runner.core.job import Job
from runner.opspec.code import JUDGING_BYTES

# A job's references wait on disk for the others of its group. This many groups are open at a time, or as many as
# have this many bytes in one reference each.
OPEN_GROUPS, OPEN_BYTES = 256, 2**27


def inputs_of(job: Job) -> Hashable:
    return job.shape, job.seed


def in_windows(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Whole groups, a few at a time. Within a window the jobs keep their order, which suits warm workers best."""
    order = {job.id: place for place, job in enumerate(jobs)}
    window: list[Job] = []
    groups = size = 0
    for group in _grouped(jobs, inputs_of):
        window += group
        groups += 1
        if len(group) > 1 and not group[0].case.impossible:
            size += JUDGING_BYTES * sum(spec.numel for spec in group[0].shape.outputs().values())
        if groups >= OPEN_GROUPS or size >= OPEN_BYTES:
            yield sorted(window, key=lambda job: order[job.id])
            window, groups, size = [], 0, 0
    yield sorted(window, key=lambda job: order[job.id])


def split_evenly(jobs: Sequence[Job], parts: int) -> list[list[Job]]:
    """Group by group in turn, or more finely if there are too few. A job always stays with its baseline."""
    groups = _grouped(jobs, inputs_of)
    if len(groups) < parts:
        groups = _grouped(jobs, lambda job: (inputs_of(job), job.backend.name, job.baseline or job.id))
    part_of = {job.id: number % parts for number, group in enumerate(groups) for job in group}
    result: list[list[Job]] = [[] for _ in range(parts)]
    for job in jobs:
        result[part_of[job.id]].append(job)
    return result


def _grouped(jobs: Sequence[Job], key: Callable[[Job], Hashable]) -> list[list[Job]]:
    groups: dict[Hashable, list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return list(groups.values())
