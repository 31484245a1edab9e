"""How a kernel is called, and how its results are found. Repro scripts use it too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter
from typing import Any

from runner.standalone.signatures import Callee, like_reference, parameters, with_dots


class WrongResultType(Exception):
    def __init__(self, message: str, result: str | None = None, aspect: str | None = None) -> None:
        super().__init__(message)
        self.result, self.aspect = result, aspect


@dataclass
class Convention:
    """One description of a call, as plain data."""

    inputs: list[str]
    others: list[str]  # the names of the other arguments that are offered
    results: list[str]  # returned, or written into buffers that the kernel names
    updates: list[str] = field(default_factory=list)  # inputs that are overwritten with results
    in_place: bool = True  # if not, their new values may be returned after the other results
    clobbers: list[str] = field(default_factory=list)  # inputs that may be overwritten with anything
    aliases: dict[str, str] = field(default_factory=dict)  # results that are updated inputs, and need not be returned
    order: list[str] = field(default_factory=list)  # the reference's parameters, for a call by position
    defaults: dict[str, Any] = field(default_factory=dict)  # for parameters that have no default of their own
    gradients: dict[str, str] = field(default_factory=dict)  # for each input that gets one, the name of its gradient
    upstream: dict[str, str] = field(default_factory=dict)  # for each result that takes one, the name of its gradient
    weights: dict[str, str] = field(
        default_factory=dict
    )  # for inputs that a module takes as weights, their names there


class KernelCall:
    """A kernel's function, with its optional `prepare` step."""

    def __init__(self, function: Callable[..., Any], convention: Convention) -> None:
        self.convention, self.updates = convention, convention.updates
        prepare = _prepare_of(function)
        renamed = with_dots(parameters(prepare), convention.inputs) if prepare else {}
        self.prepare = Callee(prepare, None, renamed).with_weights(function, convention.weights) if prepare else None
        prepared = self.prepare.defaults if self.prepare else {}
        order = [name for name in convention.order if name not in (*prepared, *convention.weights)]
        inputs = set(convention.inputs) - {*prepared, *convention.weights}
        if prepare and {each.name for each in parameters(function)} >= inputs:
            order = []  # its other parameters are what `prepare` gives
        known = {*convention.inputs, *convention.others, *convention.results, "scratch"}
        main = like_reference(function, order, inputs, known, convention.defaults)
        self.main = main.with_weights(function, convention.weights)
        defaults = prepared | self.main.defaults
        self.names = frozenset(defaults)
        # A parameter such as lse=False is a switch of the kernel's own, not a buffer.
        free = [name for name in convention.results if name not in convention.inputs + convention.others]
        self.buffers = [name for name in free if defaults.get(name, False) in (None, Parameter.empty)]

    def arguments(self, offered: Mapping[str, Any], guard: Callable[[str, Any], Any] | None = None) -> dict[str, Any]:
        """Runs the `prepare` step, and gives what the main function takes. `guard` may move a prepared tensor."""
        prepared = self.prepare({**self._defaults_for(self.prepare), **offered}) if self.prepare else None
        if not isinstance(prepared, Mapping | None):
            raise TypeError(f"prepare must return a dict of arguments, not {type(prepared).__name__}")
        if guard and prepared:
            prepared = {**prepared, **{name: guard(name, prepared[name]) for name in _movable(prepared, offered)}}
        return self.main.select({**self._defaults_for(self.main), **offered, **(prepared or {})})

    def _defaults_for(self, callee: Callee) -> dict[str, Any]:
        return {name: value for name, value in self.convention.defaults.items() if name in callee.required}

    def named_results(self, returned: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """`tensors` has the inputs and the buffers that the kernel was given."""
        results, aliases = self.convention.results, self.convention.aliases
        everything, needed = results + self.updates, [name for name in results if name not in (*self.buffers, *aliases)]
        returned = finished(returned)
        found = returned if isinstance(returned, dict) else {}
        if not (found):
            for values in (flattened(returned), [each for each in flattened(returned) if each is not None]):
                names = next((each for each in (results, everything, needed) if len(each) == len(values)), [])
                found = found or dict(zip(names, values, strict=False))
        if not found.keys() >= set(needed):
            raise WrongResultType(f"the kernel must return ({', '.join(results)}), not {kind_of(returned)}")
        for name in [*self.buffers, *self.updates, *aliases]:
            is_asked_for = name in self.main.required or (name == "out" and name in self.main.names)
            must_be_there = self.convention.in_place if name in self.updates else is_asked_for and name in self.buffers
            if must_be_there or found.get(name) is None:
                found[name] = tensors[name if name in self.buffers else aliases.get(name, name)]
        return {name: found[name] for name in everything}


def finished(returned: Any) -> Any:
    """Gives what a kernel returned in plain containers. None of the kernel's code may run later, outside the timer."""
    if isinstance(returned, dict):
        return {name: finished(value) for name, value in dict.items(returned)}
    if isinstance(returned, tuple):
        return tuple(map(finished, tuple.__iter__(returned)))
    if isinstance(returned, list):
        return list(map(finished, list.__iter__(returned)))
    attributes = vars(returned) if hasattr(type(returned), "untyped_storage") else {}
    if own := [name for name, value in attributes.items() if callable(value) and hasattr(type(returned), name)]:
        raise WrongResultType(f"a result has its own `{own[0]}`, which can put work off until it is read")
    return returned


def _movable(prepared: Mapping[str, Any], offered: Mapping[str, Any]) -> list[str]:
    """The dense tensors that have their memory to themselves."""

    def memory(value: Any) -> int | None:
        is_tensor = hasattr(value, "untyped_storage") and str(value.layout) == "torch.strided"
        return value.untyped_storage().data_ptr() if is_tensor else None

    taken = [memory(leaf) for value in (*prepared.values(), *offered.values()) for leaf in flattened(value)]
    return [
        name
        for name, value in prepared.items()
        if memory(value) and taken.count(memory(value)) == 1 and value.is_contiguous() and not value.requires_grad
        if value.nbytes == value.untyped_storage().nbytes() and not vars(value) and value.untyped_storage().resizable()
    ]


def _prepare_of(function: Any) -> Callable[..., Any] | None:
    prepare = getattr(function, "prepare", None)
    if prepare or not isinstance(function, partial) or not (prepare := _prepare_of(function.func)):
        return prepare
    named = Callee(prepare).names
    return partial(prepare, **{name: value for name, value in function.keywords.items() if name in named})


def flattened(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in flattened(item)] if isinstance(value, tuple | list) else [value]


def kind_of(value: Any) -> str:
    length = f" of {len(value)}" if isinstance(value, tuple | list | Mapping) else ""
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}{length}"
