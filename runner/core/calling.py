"""How a kernel is called, and how its results are found. Repro scripts include this file, so it stands alone."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from typing import Any


class WrongResultType(Exception):
    pass


class Callee:
    """A function that is called by keyword with the arguments that it names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        # What the caller has bound is part of the kernel, and is not set again.
        bound = function.keywords if isinstance(function, partial) else {}
        by_keyword = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        named = [each for each in parameters(function) if each.kind in by_keyword and each.name not in bound]
        self.defaults = {each.name: each.default for each in named}
        self.names = frozenset(self.defaults)
        self.required = [name for name, default in self.defaults.items() if default is Parameter.empty]

    def select(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        for name in (name for name in self.required if name not in offered):
            raise TypeError(f"nothing gives the argument '{name}': give it a default or set options.{name}=")
        return {name: value for name, value in offered.items() if name in self.names}

    def __call__(self, offered: Mapping[str, Any]) -> Any:
        return self.function(**self.select(offered))


def parameters(function: Any) -> list[Parameter]:
    """Of a function, a torch module, a custom operator or a scripted function."""
    for holder in ("forward", "_init_fn"):
        if callable(inner := getattr(function, holder, None)):
            return parameters(inner)
    if type(function).__name__ in ("OpOverload", "ScriptFunction", "ScriptMethod"):
        arguments = (getattr(function, "_schema", None) or function.schema).arguments
        defaults = {each.name: None if each.has_default_value() else Parameter.empty for each in arguments}
        return [
            Parameter(name, Parameter.KEYWORD_ONLY, default=each) for name, each in defaults.items() if name != "self"
        ]
    return list(inspect.signature(function).parameters.values())


class KernelCall:
    """A kernel's function with its optional `prepare` step, and the names of its results.

    `results` are returned, or written into the buffers that the kernel names. `updates` are inputs that it overwrites.
    Unless `in_place`, it may return their new values after the other results. `taken` are the other arguments' names.
    """

    def __init__(
        self, function: Callable[..., Any], results: list[str], updates: list[str], in_place: bool, taken: list[str]
    ) -> None:
        self.results, self.updates, self.in_place = results, updates, in_place
        prepare = _prepare_of(function)
        self.main, self.prepare = Callee(function), Callee(prepare) if prepare else None
        defaults = (self.prepare.defaults if self.prepare else {}) | self.main.defaults
        self.names = frozenset(defaults)
        # A parameter such as lse=False is a switch of the kernel's own.
        self.buffers = [
            name for name in results if name not in taken and defaults.get(name, 0) in (None, Parameter.empty)
        ]

    def arguments(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the `prepare` step, and gives what the main function takes."""
        prepared = self.prepare(offered) if self.prepare else None
        if not isinstance(prepared, Mapping | None):
            raise TypeError(f"prepare must return a dict of arguments, not {type(prepared).__name__}")
        return self.main.select({**offered, **(prepared or {})})

    def named_results(self, returned: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """`tensors` has the inputs and the buffers that the kernel was given."""
        everything, missing = self.results + self.updates, [name for name in self.results if name not in self.buffers]
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        names = next((each for each in (everything, self.results, missing) if len(each) == len(values)), [])
        found = dict(returned) if isinstance(returned, Mapping) else dict(zip(names, values, strict=False))
        if not found.keys() >= set(missing):
            raise WrongResultType(f"the kernel must return ({', '.join(self.results)}), not {kind_of(returned)}")
        for name in self.buffers + self.updates:
            is_asked_for = name in self.main.required or (name == "out" and name in self.main.names)
            if (self.in_place if name in self.updates else is_asked_for) or found.get(name) is None:
                found[name] = tensors[name]
        return {name: found[name] for name in everything}


def _prepare_of(function: Any) -> Callable[..., Any] | None:
    prepare = getattr(function, "prepare", None)
    if prepare or not isinstance(function, partial) or not (prepare := _prepare_of(function.func)):
        return prepare
    named = Callee(prepare).names
    return partial(prepare, **{name: value for name, value in function.keywords.items() if name in named})


def kind_of(value: Any) -> str:
    length = f" of {len(value)}" if isinstance(value, tuple | list | Mapping) else ""
    return "None" if value is None else f"a {type(value).__name__}{length}"
