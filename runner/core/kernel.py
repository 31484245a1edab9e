"""What a kernel looks like to the runner."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

from runner.core.job import Job

Facts = Mapping[str, Any] | None  # as Backend.describe gives them
Function = TypeVar("Function", bound=Callable[..., Any])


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
        # What the caller has bound is part of the kernel, and is not set again.
        bound = function.keywords if isinstance(function, partial) else {}
        named = [each for each in _parameters(function) if each.kind in by_keyword and each.name not in bound]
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


def _parameters(function: Any) -> list[inspect.Parameter]:
    """Of a function, a torch module, a custom operator or a scripted function."""
    for holder in ("forward", "_init_fn"):
        if callable(inner := getattr(function, holder, None)):
            return _parameters(inner)
    if type(function).__name__ in ("OpOverload", "ScriptFunction", "ScriptMethod"):
        arguments = (getattr(function, "_schema", None) or function.schema).arguments
        defaults = {each.name: None if each.has_default_value() else inspect.Parameter.empty for each in arguments}
        kind = inspect.Parameter.KEYWORD_ONLY
        return [inspect.Parameter(name, kind, default=default) for name, default in defaults.items() if name != "self"]
    return list(inspect.signature(function).parameters.values())


def _prepare_of(function: Any) -> Callable[..., Any] | None:
    prepare = getattr(function, "prepare", None)
    if prepare or not isinstance(function, partial) or not (prepare := _prepare_of(function.func)):
        return prepare
    named = Callee(prepare).names
    return partial(prepare, **{name: value for name, value in function.keywords.items() if name in named})


class Kernel:
    """A kernel's function, with its optional `prepare` step and traits."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.main = Callee(function)
        prepare = _prepare_of(function)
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
