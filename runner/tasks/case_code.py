"""Checks, before any job runs, that a case's own functions load, fit the case, and give what they must."""

from contextlib import suppress

from runner.core.backend import load_backend
from runner.core.errors import MalformedCase, ReferenceFault, Unavailable, UsageError, describe
from runner.core.host import free_host_memory
from runner.core.job import Job
from runner.core.openmp_waiting import WAITING
from runner.inputs.observation import observed
from runner.inputs.plain_reference import load_checked
from runner.opspec.op import COMMON_FIELDS
from runner.opspec.shape import Shape
from runner.tasks.execute import Executor
from runner.tasks.fit import smaller, tensor_bytes

# A case is shrunk to this size for its trial. If it cannot be, it may take this share of the free memory.
TRIAL_BYTES, MEMORY_SHARE = 2**20, 1 / 16
# These say that code is wrong, whatever its inputs are.
CODE_ERRORS = (ImportError, NameError, SyntaxError)


def check_reference(executor: Executor, job: Job) -> list[str] | UsageError:
    """The fields of the case that its own keys and functions do not use, or what is wrong with it."""
    op = job.shape.spec
    _interpret_if_asked(job)
    try:
        used = set(load_checked("reference", str(op.reference), op, list(op.inputs)).names)
        used |= load_checked("make", op.make, op, []).names if op.make else set()
    except UsageError as error:
        return error
    expressions = [value for operand in op.inputs.values() for value in vars(operand).values()]
    expressions += [op.flops, *(condition.holds for condition in op.requires)]
    used |= {name for expression in expressions for name in getattr(expression, "names", ())}
    return [name for name in op.fields if op.case_keys and name not in {*used, *COMMON_FIELDS}]


def check_form(executor: Executor, job: Job) -> str | None:
    """Runs `make` and the reference once, at a small size, and says what is wrong with their form."""
    _interpret_if_asked(job)
    WAITING.adapt()
    small, most_bytes = job.shape, TRIAL_BYTES if job.task == "plan" else free_host_memory() * MEMORY_SHARE
    while tensor_bytes(small) > TRIAL_BYTES and (half := smaller(small)):
        small = half
    fault = None
    # The code need not be defined at other sizes than the case's, so a fault must also show at that.
    for shape in dict.fromkeys([small, job.shape]):
        if tensor_bytes(shape) > most_bytes or not (fault := _fault_of_form(shape, job.seed)):
            return None
    return fault


def _interpret_if_asked(job: Job) -> None:
    """The reference's file may hold kernels too."""
    if job.interpret:
        with suppress(NotImplementedError, Unavailable):  # the job itself will report that
            load_backend(job.backend).start_interpreter()


def _fault_of_form(shape: Shape, seed: int) -> str | None:
    try:
        observed(shape, seed, grad=False, most_bytes=free_host_memory() // 2)
    except MalformedCase as error:
        return str(error)
    except (Exception, SystemExit) as error:  # any other fault is its jobs' to report
        is_in_make = isinstance(error, ReferenceFault)
        cause = error.__cause__ if is_in_make else error
        if isinstance(cause, CODE_ERRORS):
            return f"{'make' if is_in_make else 'the reference'} raises {describe(cause)}"
    return None
