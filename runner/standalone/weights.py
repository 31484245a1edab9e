"""Calls a module with other tensors in place of its parameters and buffers. Repro scripts use it too."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any


def module_of(function: Any, arguments: Mapping[str, Any], without_data: bool = False) -> Any:
    """Gives the module that the function runs on these arguments, or None. A wrapper tells by its `module_for`."""
    if module_for := getattr(function, "module_for", None):
        return module_for(arguments, without_data)
    if isinstance(function, partial):
        return module_of(function.func, arguments, without_data)
    owner = getattr(function, "__self__", function)
    is_module = any(kind.__module__ == "torch.nn.modules.module" for kind in type(owner).__mro__)
    return getattr(owner, "_orig_mod", owner) if is_module else None  # torch.compile wraps it so


def weights_of(module: Any) -> dict[str, Any]:
    """Gives the tensors of its `state_dict`. One that several layers share comes once."""
    stored = module.state_dict(keep_vars=True)
    own = dict(module.named_parameters()) | dict(module.named_buffers())
    return {name: own[name] for name in stored if name in own and own[name].numel()}


def with_weights(call: Callable[..., Any], function: Any, names: Mapping[str, str]) -> Callable[..., Any]:
    """Has the call take further keywords, each for the weight of the function's module that `names` gives for it."""
    known: list[Any] = [None, []]  # the last module, and where its weights lie

    def call_with_weights(**given: Any) -> Any:
        tensors = {name: given.pop(name) for name in names}
        module = module_of(function, given, any(tensor.is_meta for tensor in tensors.values()))
        if module is not known[0]:
            known[:] = module, _slots(module, names)
        slots = [(table, key, own, _like(own, tensors[name])) for name, table, key, own in known[1]]
        for table, key, _, tensor in slots:
            table[key] = tensor
        try:
            return call(**given)
        finally:
            for table, key, own, tensor in slots:
                now, table[key] = table[key], own
                if now is not tensor and getattr(now, "shape", None) == tensor.shape:  # it was updated by assignment
                    tensor.copy_(now.detach())

    return call_with_weights


def _slots(module: Any, names: Mapping[str, str]) -> list[tuple[str, Any, str, Any]]:
    """Lists each place that holds one of these weights, as tied weights have several."""
    weights = dict(module.named_parameters()) | dict(module.named_buffers())
    name_of = {id(weights[own]): name for name, own in names.items()}
    tables = [table for part in module.modules() for table in (part._parameters, part._buffers)]
    return [(name_of[id(own)], table, key, own) for table in tables for key, own in table.items() if id(own) in name_of]


def _like(own: Any, tensor: Any) -> Any:
    tensor = tensor if tensor.shape == own.shape else tensor.view(own.shape)
    return tensor if tensor.dtype == own.dtype else tensor.to(own.dtype)
