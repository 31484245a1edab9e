"""Keeps the faults of an op's own code from being put down to the kernel."""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.core.crash_context import CrashContext
from runner.core.errors import ReferenceFault, TooBig, Unavailable, describe, is_out_of_memory
from runner.core.openmp_waiting import WAITING
from runner.numerics.derived import RandomReference
from runner.standalone.backward_call import NoBackward

RANDOM_ADVICE = "if it is meant to draw from torch's generators, give the case `random: true`"


@contextmanager
def blaming_the_reference(context: CrashContext, doing: str) -> Iterator[None]:
    """Turns an exception into a ReferenceFault. A crash or a hang inside is put down to the reference too."""
    context.note(doing=doing, check=None, in_reference=True, checking=True)
    WAITING.adapt()
    try:
        yield
    except RandomReference as error:
        raise ReferenceFault(f"the reference is random or keeps state: {error}; {RANDOM_ADVICE}") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ReferenceFault | NoBackward | Unavailable | TooBig) or is_out_of_memory(error):
            raise
        raise ReferenceFault(f"its code raised {describe(error)}, {doing}") from error
    finally:
        context.note(in_reference=False)
