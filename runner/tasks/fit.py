"""Shrinks a shape until its tensors take no more than fit= allows."""

from contextlib import suppress
from dataclasses import replace

from runner.core.errors import ReferenceFault
from runner.core.job import Job
from runner.opspec.search_space import search_space
from runner.opspec.shape import ImpossibleShape, Shape
from runner.tasks.execute import Executor
from runner.tasks.fit_problem import fitted_problem

# If half of a size breaks a condition, this many smaller sizes are tried.
MOST_TRIES = 1024


def fitted(executor: Executor, job: Job) -> dict[str, object] | None:
    """The values of the fields, or None if no shape is small enough."""
    assert job.fit is not None
    if job.shape.spec.problem:
        return fitted_problem(job.shape, job.fit)
    shape: Shape | None = job.shape
    with suppress(ReferenceFault, NotImplementedError):  # the job itself will report that
        while shape and (
            tensor_bytes(shape) > job.fit
            or tensor_bytes(executor.observed(replace(job.at(shape), task="plan")).shape) > job.fit
        ):
            shape = smaller(shape)
    return shape.values if shape else None


def tensor_bytes(shape: Shape) -> int:
    return sum(spec.nbytes for spec in (*shape.presented().values(), *shape.outputs().values()))


def smaller(shape: Shape) -> Shape | None:
    """With its largest size halved. Sizes such as a head's, which kernels specialise on, come last."""
    search = search_space(shape)
    if any(shape[name] != value for name, value in search.tight().items()):
        return shape.changed(**search.tight())

    def largest(name: str) -> int:
        return max(shape[name], default=0) if isinstance(shape[name], tuple) else shape[name]

    sizes = [name for name in search.boundaries() if type(shape[name]) in (int, tuple) and largest(name) > 1]
    for name in sorted(sizes, key=lambda name: (name not in search.counts + search.extents, -largest(name))):
        value = shape[name]
        halves = (
            [tuple(each // 2 for each in value)] if isinstance(value, tuple) else range(value // 2, 0, -1)[:MOST_TRIES]
        )
        for half in halves:
            halved = shape.changed(**search.following({name: half}))
            try:
                halved.validate()
            except ImpossibleShape:
                continue
            if tensor_bytes(halved) < tensor_bytes(shape):
                return halved
    return None
