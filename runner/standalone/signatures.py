"""The parameters of anything that can be a kernel. Repro scripts use it too."""

import inspect
from collections.abc import Callable, Collection, Mapping
from copy import copy
from functools import lru_cache, partial
from inspect import Parameter
from typing import Any

from runner.standalone.weights import with_weights

_signature = lru_cache(256)(inspect.signature)  # it takes longer than the rest of a plan


def parameters(function: Any) -> list[Parameter]:
    """Lists those of a function, a module, an operator, a scripted function or an autograd function's `apply`."""
    kind, owner = type(function).__name__, getattr(function, "__self__", None)
    if kind == "OpOverloadPacket" and set(function.overloads()) <= {"default", "out"}:
        return parameters(function.default)
    if kind in ("OpOverload", "ScriptFunction", "ScriptMethod"):
        arguments = (getattr(function, "_schema", None) or function.schema).arguments[kind == "ScriptMethod" :]
        defaults = {
            each.name: each.default_value if each.has_default_value() else Parameter.empty for each in arguments
        }
        return [Parameter(name, Parameter.KEYWORD_ONLY, default=default) for name, default in defaults.items()]
    if isinstance(owner, type) and hasattr(owner, "setup_context") and function.__name__ == "apply":
        takes_context = owner.setup_context.__module__.startswith("torch.autograd")
        own = parameters(owner.forward)[takes_context:]  # type: ignore[attr-defined]
        return [each.replace(kind=each.POSITIONAL_ONLY) if each.kind < each.VAR_POSITIONAL else each for each in own]
    for holder in ("forward", "_init_fn"):
        if callable(inner := getattr(function, holder, None)):
            return parameters(inner)
    try:
        found = (_signature if inspect.isfunction(function) else inspect.signature)(function).parameters.values()
    except ValueError:  # a function written in C
        return [Parameter("args", Parameter.VAR_POSITIONAL)]
    # What the caller has bound is part of the kernel, and is not set again.
    return [each for each in found if not (isinstance(function, partial) and each.name in function.keywords)]


class Callee:
    """A function that is called with those of the offered arguments that it names."""

    def __init__(
        self, function: Callable[..., Any], own: list[Parameter] | None = None, renamed: Mapping[str, str] = {}
    ) -> None:
        """`renamed` gives, for a parameter that has another name, the argument that it takes."""
        own = [each for each in own or parameters(function) if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self.defaults = {renamed.get(each.name, each.name): each.default for each in own}
        self.names = frozenset(self.defaults)
        self.required = [name for name, default in self.defaults.items() if default is Parameter.empty]
        in_order = [renamed.get(each.name, each.name) for each in own if each.kind == each.POSITIONAL_ONLY]
        keywords = {argument: name for name, argument in renamed.items()}

        def translated(**given: Any) -> Any:
            count = max((place for place, name in enumerate(in_order, 1) if name in given), default=0)
            positional = [given.pop(name, self.defaults[name]) for name in in_order[:count]]
            return function(*positional, **{keywords.get(name, name): value for name, value in given.items()})

        self.original, self.function = function, translated if in_order or renamed else function

    def with_weights(self, owner: Any, names: Mapping[str, str]) -> "Callee":
        """Makes one that also takes these arguments, each for a weight of the module that `owner` runs."""
        own = copy(self)
        if names:
            own.defaults = self.defaults | dict.fromkeys(names, Parameter.empty)
            own.names, own.required = frozenset(own.defaults), [*self.required, *names]
            own.function = with_weights(self.function, owner, names)
        return own

    def select(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        if name := next((name for name in self.required if name not in offered), None):
            raise TypeError(f"nothing gives the argument '{name}': give it a default or set options.{name}=")
        return {name: value for name, value in offered.items() if name in self.names}

    def __call__(self, offered: Mapping[str, Any]) -> Any:
        return self.function(**self.select(offered))


def with_dots(own: list[Parameter], offered: Collection[str]) -> dict[str, str]:
    """Finds the parameters that name a weight with underscores, as `up_proj_weight` does `up_proj.weight`."""
    dotted = {name.replace(".", "_"): name for name in offered}
    return {each.name: dotted[each.name] for each in own if each.name in dotted and each.name not in offered}


def like_reference(
    function: Any, order: list[str], inputs: Collection[str], known: Collection[str], defaults: Mapping[str, Any]
) -> Callee:
    """Parameters with names that are not `known` take the reference's remaining arguments, in its `order`.

    `inputs` are the tensors that the function must get, and `defaults` those of the reference.
    """
    own = parameters(function)
    renamed = with_dots(own, known)
    listed = [each.name for each in own if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    named = {renamed.get(name, name) for name in listed}
    unknown = [each for each in own if each.name in named - {*known, *order}]
    if not order or (named >= set(inputs) and all(each.default is not each.empty for each in unknown)):
        return Callee(function, own, renamed)
    if any(each.kind == each.VAR_POSITIONAL for each in own):
        return Callee(
            function,
            [Parameter(name, Parameter.POSITIONAL_ONLY, default=defaults.get(name, Parameter.empty)) for name in order],
        )
    spare = [name for name in order if name not in named]
    for each in unknown:
        # An optional parameter may be the kernel's own, such as a tile size, so its place must agree too.
        if spare and (each.default is each.empty or own.index(each) == order.index(spare[0])):
            renamed[each.name] = spare.pop(0)
    return Callee(function, own, renamed)
