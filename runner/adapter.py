"""What a backend and a kernel look like to the runner."""

import importlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from runner.errors import Unavailable, describe
from runner.job import BackendRef, Job
from runner.ops.shape import Shape

Facts = Mapping[str, Any] | None  # as Backend.describe gives them
Call = Callable[[], Any]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Fault:
    """A decoded runtime error."""

    status: Literal["crash", "oom", "error"]
    meaning: str


class Stopwatch(NamedTuple):
    """Times one call, again and again."""

    timer: str
    cache: str
    totals_ms: Callable[[int, int], list[float]]  # (repeats, count) → `count` totals of `repeats` calls each
    fewest_at_a_time: int = 1  # more, if each use of it is costly


class Backend(ABC):
    """A device and its runtime. It is built without the device; only `open` needs one."""

    device: str  # the torch device of the kernel's tensors
    reference_device = "cpu"  # the nearest torch device that has float64
    shares_host_memory = False  # kernels work on the host's own tensors
    immutable = False  # kernels get copies, which they cannot write to
    interprets = False  # kernels that are written for an accelerator can only be interpreted here
    timer: str
    usual_cache = "warm"
    # For a repro script: what starts the runtime, and its interpreter.
    # If the backend is immutable, the first also defines `to_kernel` and `from_kernel`.
    setup_source = interpreter_source = ""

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

        def cold_ms() -> float:
            self.evict_cache()
            return self.time_ms(call, 1)

        def totals_ms(repeats: int, count: int) -> list[float]:
            if cache == "cold":
                return [sum(cold_ms() for _ in range(repeats)) for _ in range(count)]
            return [self.time_ms(call, repeats) for _ in range(count)]

        try:
            if cache == "cold":
                self.evict_cache()
        except NotImplementedError:
            cache = "warm"
        return Stopwatch(self.timer, cache, totals_ms)

    def capture(self, call: Call) -> Call:
        """A replay of the call's work on the device, which returns the same tensors each time."""
        raise NotImplementedError("this backend has none")

    def peak_memory(self, call: Call) -> int | None:
        """The most device memory that one call holds, beyond its arguments."""
        return None

    def device_count(self) -> int:
        return 1

    def compile_ms(self) -> float | None:
        """The time spent compiling so far, where the runtime tells."""
        return None

    def to_kernel(self, tensor: Any) -> Any:
        """A torch tensor on `device`, in the form that kernels take."""
        return tensor

    def from_kernel(self, returned: Any) -> Any:
        """What a kernel returned, with its arrays as torch tensors on `device`."""
        return returned

    def bind(self, function: Callable[..., Any], arguments: dict[str, Any], updated: str | None) -> Callable[[], Any]:
        """A call that can be repeated. `updated` names the argument that the kernel stores into."""
        return partial(function, **arguments)

    def start_interpreter(self) -> None:
        """Have kernels that are imported from now on run interpreted."""
        raise NotImplementedError("interpret=true is not for this backend: use backend=cpu")

    def interpreter_warnings(self, shape: Shape) -> list[str]:
        """Where the interpreter is known to get a user's kernel wrong."""
        return []

    def sanitizer(self, tool: str) -> "Sanitizer | None":
        return None


class Sanitizer(Protocol):
    """A tool that watches another process's use of the device."""

    def run(self, command: list[str]) -> list[str]:
        """Run the command under the tool, and give its findings."""


def load_backend(ref: BackendRef) -> Backend:
    module, _, name = ref.target.rpartition(".")
    return getattr(importlib.import_module(module), name)()


def decode_fault(ref: BackendRef, text: str) -> Fault | None:
    """What an exception's text or a dead worker's log means, if the backend's runtime wrote it."""
    return importlib.import_module(ref.faults).decode(text) if ref.faults else None


def require(module: str, remedy: str) -> ModuleType:
    """Import a vendor's library, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unavailable(f"{error.name} is not installed: {remedy}") from error
    except (ImportError, OSError, RuntimeError) as error:
        raise Unavailable(f"{module} does not load ({describe(error)}): {remedy}") from error


@dataclass(frozen=True)
class Traits:
    """What a built-in kernel declares beyond its signature. Each function gets the arguments it names."""

    # Each is offered the options, `shape`, `declared_precision`, and `device_facts`, which in a plan is None.

    # Raises NotImplementedError or RuleBroken. It must work without the device and the library.
    limits: Callable[..., object] | None = None
    # For a plan only, and also offered the kernel's `arguments`: goes as far as it can without the device.
    rehearse: Callable[..., object] | None = None
    # Raises Unavailable. It is not called for a plan.
    requires: Callable[..., object] | None = None
    # What the kernel computes in, as names that `precision=` takes.
    precision: Callable[..., tuple[str, ...]] | None = None
    # Whether it is written for an accelerator, and so is interpreted on a backend that `interprets`.
    interpreted_on_host: bool = False
    # Checks that the library is known not to be meant to pass, each with the reason.
    waives: Mapping[str, str] = field(default_factory=dict)


def kernel(prepare: Callable[..., Any] | None = None, **traits: Any) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        vars(function).update(prepare=prepare, shape_matrix_traits=Traits(**traits))
        return function

    return declare


class Callee:
    """A function that is called by keyword with the arguments that it names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        by_keyword = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        # A torch module's signature is that of its forward method.
        signature = inspect.signature(getattr(function, "forward", function))
        named = [parameter for parameter in signature.parameters.values() if parameter.kind in by_keyword]
        self.names = frozenset(parameter.name for parameter in named)
        self.required = [parameter.name for parameter in named if parameter.default is parameter.empty]

    def select(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [name for name in self.required if name not in offered]:
            raise TypeError(
                f"nothing gives the argument '{missing[0]}': give it a default or set options.{missing[0]}="
            )
        return {name: value for name, value in offered.items() if name in self.names}

    def __call__(self, offered: Mapping[str, Any]) -> Any:
        return self.function(**self.select(offered))


class Kernel:
    """A kernel's function, with its optional `prepare` step and traits."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.main = Callee(function)
        prepare = getattr(function, "prepare", None)
        self.prepare = Callee(prepare) if prepare else None
        self.traits: Traits = getattr(function, "shape_matrix_traits", Traits())

    @cached_property
    def names(self) -> frozenset[str]:
        return self.main.names | (self.prepare.names if self.prepare else frozenset())

    @property
    def option_names(self) -> frozenset[str]:
        hooks = (self.traits.limits, self.traits.requires, self.traits.precision, self.traits.rehearse)
        return self.names.union(
            *(Callee(hook).names - {"shape", "device_facts", "arguments"} for hook in hooks if hook)
        )

    def check_accepts(self, job: Job, facts: Facts) -> None:
        if missing := [name for name in job.shape.needed_arguments() if name not in self.names]:
            raise NotImplementedError(f"the case needs {', '.join(missing)}, which the kernel does not name")
        _ask(self.traits.limits, job, facts)
        if facts is None:
            _ask(self.traits.rehearse, job, facts)

    def check_available(self, job: Job, facts: Facts) -> None:
        _ask(self.traits.requires, job, facts)

    def precision(self, job: Job, facts: Facts) -> tuple[str, ...]:
        return _ask(self.traits.precision, job, facts) or ()


def offered_by(job: Job) -> dict[str, Any]:
    """What every function of a kernel may name, beside the op's arguments."""
    return job.options | {"declared_precision": job.precision, "out_dtype": job.shape.result_dtype}


def _ask(hook: Callable[..., Any] | None, job: Job, facts: Facts) -> Any:
    return (
        Callee(hook)(offered_by(job) | {"shape": job.shape, "device_facts": facts, "arguments": offered_by(job)})
        if hook
        else None
    )
