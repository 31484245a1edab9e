"""Shrinks a shape until its tensors take no more than fit= allows."""

from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name

from runner.core.errors import ReferenceFault
from runner.core.job import Job
from runner.execution.executor import Executor
from runner.opspec.shape import Shape
from runner.opspec.smaller import declared_bytes, smaller
from runner.opspec.tensors import total_bytes


def fitted(executor: Executor, job: Job) -> dict[str, object] | None:
    """Gives the values of the fields, or None if no shape is small enough."""
    limit, as_plan = job.fit, replace(job, task="plan")
    assert limit is not None
    if fitter := job.shape.op.code.fitter:
        return resolve_name(fitter)(job.shape, limit)

    def fits(shape: Shape) -> bool:
        at_shape = replace(as_plan, case=replace(job.case, shape=shape))
        return declared_bytes(shape) <= limit and total_bytes(executor.build(at_shape).layout.whole_tensors) <= limit

    shape: Shape | None = job.shape
    with suppress(ReferenceFault, NotImplementedError):  # the job itself will report that
        while shape and not fits(shape):
            shape = smaller(shape)
    return shape.values if shape else None
