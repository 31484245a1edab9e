"""What a kernel looks like to the runner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from runner.core.calling import Convention, KernelCall
from runner.core.job import Job
from runner.core.signatures import Callee
from runner.opspec.backward_shape import UPSTREAM
from runner.opspec.op import Observed

Facts = Mapping[str, Any] | None  # as Backend.describe gives them
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Traits:
    """What a built-in kernel declares beyond its signature. Each function gets the arguments it names."""

    # Each is offered the options, `shape`, `declared_precision`, and `device_facts`, which in a plan is None.
    # `gradients` lists the inputs whose gradient the job asks for.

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


class Kernel(KernelCall):
    """A kernel for one shape, with what a built-in one declares about itself."""

    def __init__(self, function: Callable[..., Any], convention: Convention) -> None:
        super().__init__(function, convention)
        self.traits: Traits = getattr(function, "shape_matrix_traits", Traits())
        # Of a KernelBench problem: the weights that are not varied, and whether each is all zeros or all ones.
        self.fixed_weights: Mapping[str, bool] = getattr(function, "fixed_weights", {})

    @property
    def option_names(self) -> frozenset[str]:
        hooks = (self.traits.limits, self.traits.requires, self.traits.precision, self.traits.rehearse)
        return self.names.union(
            *(Callee(hook).names - {"shape", "device_facts", "arguments", "gradients"} for hook in hooks if hook)
        )

    def check_accepts(self, job: Job, facts: Facts) -> None:
        # A built-in kernel takes only what it says that it takes.
        implicit = [name for name in job.shape.spec.implicit if job.kernel.builtin and job.shape[name]]
        if missing := [name for name in (*job.shape.needed_arguments(), *implicit) if name not in self.names]:
            raise NotImplementedError(f"the case needs {', '.join(missing)}, which the kernel does not name")
        self.check_limits(job, facts)
        if facts is None:
            _ask(self.traits.rehearse, job, facts)

    def check_limits(self, job: Job, facts: Facts) -> None:
        _ask(self.traits.limits, job, facts)

    def check_available(self, job: Job, facts: Facts) -> None:
        _ask(self.traits.requires, job, facts)

    def precision(self, job: Job, facts: Facts) -> tuple[str, ...]:
        return _ask(self.traits.precision, job, facts) or ()


def convention_for(job: Job, immutable: bool) -> Convention:
    shape, observed = job.shape.forward_shape, job.shape.spec.observed or Observed()
    may_overwrite = {*job.clobbers, *(observed.clobbers if job.kernel.is_reference or shape.spec.problem else ())}
    may_overwrite.update(job.shape.upstream.values() if UPSTREAM in job.clobbers else ())
    return Convention(
        inputs=list(shape.inputs()),
        others=[*offered_by(job), *shape.settings()],
        results=list(shape.outputs()),
        updates=list(shape.updated()),
        in_place=not (immutable or shape.spec.may_return_updates),
        clobbers=[name for name in job.shape.inputs() if name in may_overwrite],
        aliases=dict(observed.aliases),
        order=list(observed.order),
        defaults=dict.fromkeys(shape.spec.added) | dict(observed.defaults),
        gradients=dict(job.shape.gradients),
        upstream=dict(job.shape.upstream),
    )


def offered_by(job: Job) -> dict[str, Any]:
    """What every function of a kernel may name, beside the op's arguments."""
    if job.shape.spec.reference:  # its kernel takes what the reference does
        return job.options | {"declared_precision": job.precision}
    return job.options | {"declared_precision": job.precision, "out_dtype": job.shape.result_dtype}


def _ask(hook: Callable[..., Any] | None, job: Job, facts: Facts) -> Any:
    offered = offered_by(job) | {"shape": job.shape.forward_shape, "device_facts": facts, "arguments": offered_by(job)}
    return Callee(hook)(offered | {"gradients": list(job.shape.gradients)}) if hook else None
