"""Checks, before any job runs, that a case's own functions load and fit the case."""

from contextlib import suppress

from runner.core.backend import load_backend
from runner.core.errors import Unavailable, UsageError
from runner.core.job import Job
from runner.inputs.plain_reference import load_checked
from runner.opspec.op import COMMON_FIELDS
from runner.tasks.execute import Executor


def check_reference(executor: Executor, job: Job) -> list[str] | UsageError:
    """The fields of the case that its own keys and functions do not use, or what is wrong with it."""
    op = job.shape.spec
    if job.interpret:  # the reference's file may hold kernels too
        with suppress(NotImplementedError, Unavailable):  # the job itself will report that
            load_backend(job.backend).start_interpreter()
    try:
        used = set(load_checked("reference", str(op.reference), op, list(op.inputs)).names)
        used |= load_checked("make", op.make, op, []).names if op.make else set()
    except UsageError as error:
        return error
    expressions = [value for operand in op.inputs.values() for value in vars(operand).values()]
    expressions += [op.flops, *(condition.holds for condition in op.requires)]
    used |= {name for expression in expressions for name in getattr(expression, "names", ())}
    return [name for name in op.fields if op.case_keys and name not in {*used, *COMMON_FIELDS}]
