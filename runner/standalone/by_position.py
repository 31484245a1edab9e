"""Gives a function the parameter names of a problem. Repro scripts use it too."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature
from typing import Any

import torch

from runner.standalone.weights import module_of


def by_position(function: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    """Makes the function take these names, whatever its own are. A Python number among its results becomes a tensor."""

    def call(*arguments: Any) -> Any:
        returned = function(*arguments)
        device = next((each.device for each in arguments if isinstance(each, torch.Tensor)), None)

        def as_tensor(result: Any) -> Any:
            return torch.tensor(result, device=device) if isinstance(result, int | float) else result

        return list(map(as_tensor, returned)) if isinstance(returned, tuple | list) else as_tensor(returned)

    vars(call)["__signature__"] = Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])
    vars(call)["module_for"] = partial(module_of, function)
    return call
