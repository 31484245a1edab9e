"""What checks a kernel for an accelerator without one: an interpreter, and the chip's own compiler."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from runner.core.chip import Chip

Named = dict[str, Any]


@dataclass
class JobLog:
    """What a toolchain has seen in one job."""

    waived: Collection[str] = ()
    # Wraps a compiler's run, whose time is not the kernel's.
    compiling: Callable[[], AbstractContextManager[object]] = nullcontext
    launch_count: int = 0
    config_count: int = 1  # the most configs that an autotuned kernel has offered
    tuned: set[object] = field(default_factory=set)  # the keys for which autotuned kernels have been called
    launches: list[Named] = field(default_factory=list)  # those compiled for the chip, as a record's plan lists them
    warnings: list[str] = field(default_factory=list)


@dataclass
class CallLog:
    """The same for one call of a kernel, with the conditions of that call."""

    config: int = 0  # each autotuned kernel takes the config with this number, modulo its own count
    is_for_chip: bool = True  # False if its tensors are not the case's, so that the chip's limits say nothing
    is_run: bool = True  # if not, launches are only compiled
    has_data: bool = True  # if not, its tensors of floats are on the meta device
    configs: dict[str, None] = field(default_factory=dict)  # in words, those that autotuned kernels took
    has_tuned: bool = False
    race: str | None = None
    # What a device would not have raised in the caller, and so must not be lost if the caller catches it.
    fault: Exception | None = None


class Toolchain:
    """This base stands for a kernel that runs as it is. A process keeps one chip, as libraries remember theirs."""

    language = ""  # of its kernels
    instance = ""  # as module:name, for a repro script

    def __init__(self) -> None:
        self.chip: Chip | None = None
        self.job, self.call = JobLog(), CallLog()

    def start(self, chip: Chip | None) -> None:
        """Has kernels that are imported from now on go through it. Without a chip, they are only interpreted."""
        raise NotImplementedError("this backend has no interpreter, and no compiler for chip=: use backend=cpu")

    def as_device(self) -> AbstractContextManager[object]:
        """Wraps a user's code, which then finds the device that it was written for."""
        return nullcontext()

    def begin_job(self, log: JobLog) -> None:
        self.job, self.call = log, CallLog()

    @contextmanager
    def calling(self, log: CallLog) -> Iterator[None]:
        """Wraps one call of a kernel. A rule of the chip that it breaks is raised as RuleBroken."""
        self.call = log
        try:
            with self.as_device():
                yield
        except Exception as error:
            if (found := log.fault or self.finding(error)) and found is not error:
                raise found from found.__cause__ or error
            raise
        finally:
            self.call = CallLog()
        if log.fault:
            raise log.fault

    def enter(self, chip: Chip | None, log: CallLog) -> CallLog:
        """Makes all that follows in this process one call. A repro script starts so."""
        self.start(chip)
        self.call, self._entered = log, ExitStack()
        self._entered.enter_context(self.as_device())
        return log

    def finding(self, error: Exception) -> Exception | None:
        """Gives the exception that a compiler's own stands for."""
        return None

    def without_running(self, function: Callable[[Named], object], tensors: Named) -> None:
        """Calls the function on torch tensors that may have no data, for a call that only compiles."""
        function(tensors)

    def has_kernels(self) -> bool:
        """Tells whether the code that was imported has defined any in this toolchain's language."""
        return False

    def doubts(self, dtypes: Collection[str]) -> list[str]:
        """Says where the interpreter is known to get a kernel wrong, on tensors of these dtypes."""
        return []

    def versions(self) -> dict[str, str]:
        return {}
