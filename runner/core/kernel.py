"""What a kernel looks like to the runner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from runner.core.backend import Backend
from runner.core.job import Job
from runner.opspec.outline import UPSTREAM, Outline
from runner.opspec.shape import Shape
from runner.standalone.calling import Convention, KernelCall
from runner.standalone.signatures import Callee

Facts = Mapping[str, Any] | None  # as Backend.describe gives them
ABOUT_THE_JOB = frozenset({"shape", "device_facts", "arguments", "gradients", "shared_bytes"})
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Traits:
    """What a built-in kernel declares beyond its signature. Each function gets the arguments it names."""

    # Each is offered the options, `shape`, `declared_precision`, and `device_facts`, which in a plan is None.
    # `gradients` lists the inputs whose gradient the job asks for, and `shared_bytes` is the chip's, if that is known.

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


@dataclass(frozen=True)
class Matching:
    """How the weights of a kernel that is a module stand to the inputs."""

    names: Mapping[str, str] = field(default_factory=dict)  # for each input, the weight that takes it
    unequal: tuple[str, ...] = ()  # those of the inputs whose first values are not the weight's own
    unmatched: Mapping[str, Any] = field(default_factory=dict)  # the parameters that take no input
    guessed: Mapping[str, str] = field(default_factory=dict)  # those of `names` that only their order has paired
    foreign: tuple[str, ...] = ()  # those of `unmatched` that may stand for the reference's, with other values


NO_WEIGHTS = Matching()


def kernel(prepare: Callable[..., Any] | None = None, **traits: Any) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        vars(function).update(prepare=prepare, shape_matrix_traits=Traits(**traits))
        return function

    return declare


class Kernel(KernelCall):
    """A job's kernel for one problem, with what a built-in one declares about itself."""

    def __init__(
        self, function: Callable[..., Any], job: Job, outline: Outline, immutable: bool, weights: Matching = NO_WEIGHTS
    ) -> None:
        """`immutable` says that the backend's arrays cannot be written to."""
        super().__init__(function, replace(_convention(job, outline, immutable), weights=dict(weights.names)))
        self.weights = weights
        self.function, self.job, self._calling = function, job, outline.calling
        self.traits: Traits = getattr(function, "shape_matrix_traits", Traits())

    @property
    def option_names(self) -> frozenset[str]:
        hooks = (self.traits.limits, self.traits.requires, self.traits.precision, self.traits.rehearse)
        return self.names.union(*(Callee(hook).names - ABOUT_THE_JOB for hook in hooks if hook))

    def is_interpreted(self, backend: Backend) -> bool:
        return self.job.interpret or bool(self.job.chip) or (self.traits.interpreted_on_host and backend.interprets)

    def offered(self, precision: tuple[str, ...]) -> dict[str, Any]:
        """Gives what every function of the kernel may name, beside the op's arguments."""
        return {**self.job.options, "declared_precision": precision, **self._calling.extras}

    def check_accepts(self, facts: Facts) -> None:
        # A built-in kernel takes only what it says that it takes.
        needed = [*self._calling.needed, *(self._calling.implicit if self.job.kernel.builtin else ())]
        if missing := [name for name in needed if name not in self.names]:
            raise NotImplementedError(f"the case needs {', '.join(missing)}, which the kernel does not name")
        self.check_limits(self.job.shape, facts)
        if facts is None and not self.job.chip:
            self._ask(self.traits.rehearse, self.job.shape, facts)

    def check_limits(self, shape: Shape, facts: Facts) -> None:
        self._ask(self.traits.limits, shape, facts)

    def check_available(self, facts: Facts) -> None:
        self._ask(self.traits.requires, self.job.shape, facts)

    def precision(self, facts: Facts) -> tuple[str, ...]:
        return self._ask(self.traits.precision, self.job.shape, facts) or ()

    def _ask(self, hook: Callable[..., Any] | None, shape: Shape, facts: Facts) -> Any:
        if hook is None:
            return None
        offered = self.offered(self.job.precision)
        about: dict[str, Any] = {"shape": shape, "device_facts": facts, "gradients": list(self._calling.gradients)}
        about["shared_bytes"] = (
            self.job.chip.limits.shared_bytes if self.job.chip else (facts or {}).get("shared_bytes")
        )
        return Callee(hook)(offered | about | {"arguments": offered})


def _convention(job: Job, outline: Outline, immutable: bool) -> Convention:
    layout, calling = outline.layout, outline.calling
    may_overwrite = {*job.clobbers, *calling.clobbers}
    if job.kernel.is_reference:
        may_overwrite.update(calling.reference_clobbers)
    if UPSTREAM in job.clobbers:
        may_overwrite.update(calling.upstream.values())
    return Convention(
        inputs=[name for name in layout.inputs if name not in calling.upstream.values()],
        others=[*job.options, "declared_precision", *calling.extras, *calling.arguments],
        results=[name for name in layout.outputs if name not in calling.gradients.values()],
        updates=list(layout.updated),
        in_place=not (immutable or calling.may_return_updates),
        clobbers=[name for name in layout.inputs if name in may_overwrite],
        aliases=dict(calling.aliases),
        order=list(calling.order),
        defaults=dict(calling.defaults),
        gradients=dict(calling.gradients),
        upstream=dict(calling.upstream),
    )
