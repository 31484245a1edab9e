"""Checks, before any job runs, that a case's own functions load, fit the case, and give what they must."""

from contextlib import suppress
from pkgutil import resolve_name

from runner.core.backend import toolchain_of
from runner.core.errors import MalformedCase, ReferenceFault, Unavailable, UsageError, describe
from runner.core.host import free_host_memory
from runner.core.job import Job
from runner.core.openmp_waiting import WAITING
from runner.execution.executor import Executor
from runner.ops.build import build
from runner.ops.problem import BuildContext
from runner.opspec.shape import Shape
from runner.opspec.smaller import declared_bytes, smaller

# A case is shrunk to this size for its trial. If it cannot be, it may take this share of the free memory.
TRIAL_BYTES, MEMORY_SHARE = 2**20, 1 / 16
# These say that code is wrong, whatever its inputs are.
CODE_ERRORS = (ImportError, NameError, SyntaxError)


def inspect_code(executor: Executor, job: Job) -> list[str] | UsageError:
    """Lists the fields of the case that nothing uses, or gives what is wrong with its functions."""
    _interpret_if_asked(job)
    try:
        return resolve_name(str(job.shape.op.code.inspector))(job.shape.op)
    except UsageError as error:
        return error


def check_form(executor: Executor, job: Job) -> str | None:
    """Runs `make` and the reference once, at a small size, and says what is wrong with their form."""
    _interpret_if_asked(job)
    WAITING.adapt()
    small, most_bytes = job.shape, TRIAL_BYTES if job.task == "plan" else free_host_memory() * MEMORY_SHARE
    while declared_bytes(small) > TRIAL_BYTES and (half := smaller(small)):
        small = half
    fault = None
    # The code need not be defined at other sizes than the case's, so a fault must also show at that.
    for shape in dict.fromkeys([small, job.shape]):
        if declared_bytes(shape) > most_bytes or not (fault := _fault_of_form(shape, job.seed)):
            return None
    return fault


def _interpret_if_asked(job: Job) -> None:
    """Starts the interpreter first, as the reference's file may hold kernels too."""
    with suppress(NotImplementedError, Unavailable):  # the job itself will report that
        toolchain_of(job)


def _fault_of_form(shape: Shape, seed: int) -> str | None:
    try:
        build(shape, BuildContext(seed=seed, reserve=lambda outline: free_host_memory() // 2))
    except MalformedCase as error:
        return str(error)
    except (Exception, SystemExit) as error:  # any other fault is its jobs' to report
        is_in_make = isinstance(error, ReferenceFault)
        cause = error.__cause__ if is_in_make else error
        if isinstance(cause, CODE_ERRORS):
            return f"{'make' if is_in_make else 'the reference'} raises {describe(cause)}"
    return None
