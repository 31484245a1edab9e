"""What a backend looks like to the runner."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from time import perf_counter
from types import MappingProxyType, ModuleType
from typing import Any, Literal, NamedTuple, Protocol, get_args

from runner.core.errors import Unavailable, describe
from runner.core.job import BackendRef, Job
from runner.core.scheduler_counts import own_counts
from runner.core.toolchain import Toolchain

Call = Callable[[], Any]
FaultStatus = Literal["crash", "oom", "error", "unavailable", "fail"]


@dataclass(frozen=True)
class Fault:
    """A decoded runtime error."""

    status: FaultStatus
    meaning: str
    check: str | None = None  # with "fail": `compile` or `resources`, for a kernel that the device's compiler refuses

    def __post_init__(self) -> None:
        if self.status not in get_args(FaultStatus):
            raise ValueError(f"a Fault's status is one of {', '.join(get_args(FaultStatus))}, not {self.status!r}")


class WallClock:
    """Reads the host's clock without the time for which the calling thread waited for a core."""

    def __init__(self, time_ms: Callable[[Call, int], float], is_on_host: bool) -> None:
        self._time_ms = time_ms
        self.is_on_host = is_on_host  # if not, a device goes on working while the thread waits
        self.waited_ms = 0.0  # all that has been left out so far

    def time_ms(self, call: Call, repeats: int) -> float:
        start, before = perf_counter(), own_counts()
        whole_ms = self._time_ms(call, repeats)
        delay_ms = own_counts().since(before).delay_ms
        # The wait may have come just outside the timed calls, so it is taken from the span around them.
        net_ms = min(whole_ms, 1e3 * (perf_counter() - start) - delay_ms)
        self.waited_ms += whole_ms - net_ms
        return net_ms


class Stopwatch(NamedTuple):
    """Times one call, again and again."""

    timer: str
    cache: str
    totals_ms: Callable[[int, int], list[float]]  # (repeats, count) → `count` totals of `repeats` calls each
    fewest_at_a_time: int = 1  # more, if each use of it is costly
    facts: Callable[[], dict[str, Any]] | None = None  # of a device's timer: more fields of `perf`, after the sampling
    clock: WallClock | None = None  # if the times are the host's, and so grow when it is busy
    around_turn: Callable[[], AbstractContextManager[object]] = nullcontext  # what it does is no part of any figure
    # If another process makes the calls: its id, and (repeats, count) → a turn as that process has seen it.
    process: int | None = None
    turn: Callable[[int, int], Any] | None = None


class Backend(ABC):
    """A device and its runtime. It is built without the device; only `open` needs one."""

    device: str  # the torch device of the kernel's tensors
    reference_device = "cpu"  # the nearest torch device that has float64
    shares_host_memory = False  # kernels work on the host's own tensors
    immutable = False  # kernels get copies, which they cannot write to
    narrows: Mapping[str, str] = MappingProxyType({})  # dtypes that its kernels lack, each with the one that they use
    interprets = False  # kernels that are written for an accelerator can only be interpreted here
    has_interpreter = False
    is_spoilt = False  # once it is set, the next job gets a new process
    has_nan = True  # False if its arithmetic turns NaN and infinity into finite numbers
    function_errors = (0.0, 0.0)  # of its exp and its log, in last places of float32, where these are not a few
    timer: str
    usual_cache = "warm"
    precision_advice: Mapping[str, str] = MappingProxyType({})  # for a `precision=`, how a kernel may come to need it
    # For a repro script, what starts the runtime. If the backend is immutable, it also defines `to_kernel`
    # and `from_kernel`.
    setup_source = ""
    vjp_function = "runner.standalone.autograd:torch_vjp"  # see `vjp`

    @abstractmethod
    def open(self) -> None:
        """Start the runtime, or raise Unavailable."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The device's name under "device", and the runtime's versions."""

    @abstractmethod
    def free_memory(self) -> int:
        """Bytes that a job may still allocate on the device, once what is cached has been given back."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all work on the device, and raise any fault that it met."""

    @abstractmethod
    def time_ms(self, call: Call, repeats: int) -> float:
        """The total time of `repeats` calls in a row."""

    def evict_cache(self) -> None:
        """Push the inputs out of the last-level cache."""
        raise NotImplementedError

    def stopwatch(self, call: Call, cache: str) -> Stopwatch:
        """`cache` is "cold" or "warm". The stopwatch says which it gives."""
        clock = WallClock(self.time_ms, self.device == "cpu") if self.timer == "wall_clock" else None
        time_ms = clock.time_ms if clock else self.time_ms

        def cold_ms() -> float:
            self.evict_cache()
            return time_ms(call, 1)

        def totals_ms(repeats: int, count: int) -> list[float]:
            if cache == "cold":
                return [sum(cold_ms() for _ in range(repeats)) for _ in range(count)]
            return [time_ms(call, repeats) for _ in range(count)]

        try:
            if cache == "cold":
                self.evict_cache()
        except NotImplementedError:
            cache = "warm"
        return Stopwatch(self.timer, cache, totals_ms, clock=clock)

    def profiler_stopwatch(self, call: Call, cache: str) -> Stopwatch:
        """Gives the stopwatch for perf.timer=profiler."""
        raise NotImplementedError("this backend has none")

    def known_durations(self) -> Iterator[tuple[Call, float]]:
        """Calls, each with the milliseconds that it keeps the device busy, as the host's clock shows them."""
        for milliseconds in (0.2, 5.0):
            yield partial(spin, milliseconds), milliseconds

    def calibration(self, is_parallel: bool) -> dict[str, Call]:
        """Small fixed pieces of work, where others can slow the device. `is_parallel` is said of the kernel."""
        return {}

    def capture(self, call: Call) -> Call:
        """A replay of the call's work on the device, which returns the same tensors each time."""
        raise NotImplementedError("this backend has none")

    def peak_memory(self, call: Call) -> int | None:
        """The most device memory that one call holds, beyond its arguments."""
        return None

    def device_count(self) -> int:
        """Counts the visible devices. It is called before `open`, as the first device may be full or in use."""
        return 1

    def compile_ms(self) -> float | None:
        """The time spent compiling so far, where the runtime tells."""
        return None

    def is_plain(self, tensor: Any) -> bool:
        """Whether its memory is laid out as its strides say, and not in a format of the vendor's."""
        return True

    def to_kernel(self, tensor: Any) -> Any:
        """A torch tensor on `device`, in the form that kernels take."""
        return tensor

    def from_kernel(self, returned: Any) -> Any:
        """What a kernel returned, with its arrays as torch tensors on `device`."""
        return returned

    def bind(self, function: Callable[..., Any], arguments: dict[str, Any], updated: str | None) -> Callable[[], Any]:
        """A call that can be repeated. `updated` names the argument that the kernel stores into."""
        return partial(function, **arguments)

    def vjp(self, function: Callable[..., Any], arguments: dict[str, Any], names: list[str]) -> tuple[Any, Any]:
        """The results of `function(arguments)`, and the function that gives the gradients of the named arguments."""
        # By name, as the parent process imports this module, but neither torch nor JAX.
        return resolve_name(self.vjp_function)(function, arguments, names)

    @property
    def toolchain(self) -> Toolchain:
        """What compiles its kernels for chip=, and interprets them if it `has_interpreter`. It needs no device."""
        return Toolchain()

    def sanitizer(self, tool: str) -> "Sanitizer | None":
        return None


class Sanitizer(Protocol):
    """A tool that watches another process's use of the device."""

    def run(self, command: list[str]) -> list[str]:
        """Run the command under the tool, and give its findings."""


def spin(milliseconds: float) -> None:
    end = perf_counter() + milliseconds / 1e3
    while perf_counter() < end:
        pass


def load_backend(ref: BackendRef) -> Backend:
    module, _, name = ref.target.rpartition(".")
    return getattr(importlib.import_module(module), name)()


def toolchain_of(job: Job) -> Toolchain:
    """Starts the backend's toolchain if the job asks for it. Otherwise it gives one that does nothing."""
    if not job.interpret and not job.chip:
        return Toolchain()
    backend = load_backend(job.backend)
    if not backend.has_interpreter and not (job.chip and job.task == "plan"):
        key, other = ("chip=", ", or task=plan") if job.chip else ("interpret=true", "")
        raise NotImplementedError(
            f"{key} is not for this backend: use backend={'jax' if backend.immutable else 'cpu'}{other}"
        )
    backend.toolchain.start(job.chip)
    return backend.toolchain


def decode_fault(ref: BackendRef, text: str) -> Fault | None:
    """Tells what an exception's text or a dead worker's log means, if the backend's runtime wrote it."""
    try:
        fault = importlib.import_module(ref.faults).decode(text) if ref.faults else None
        if not isinstance(fault, Fault | None):
            raise TypeError(f"it must return a Fault or None, not {fault!r}")
    except Exception as error:  # it is asked while another error is being recorded, which must not end the run
        return Fault("error", f"The backend's {ref.faults}.decode failed with {describe(error)}")
    return fault


def require(module: str, remedy: str) -> ModuleType:
    """Import a vendor's library, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unavailable(f"{error.name} is not installed: {remedy}") from error
    except (ImportError, OSError, RuntimeError) as error:
        raise Unavailable(f"{module} does not load ({describe(error)}): {remedy}") from error
