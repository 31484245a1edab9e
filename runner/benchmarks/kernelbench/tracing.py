"""Learns a KernelBench problem's inputs and costs from one forward pass, without data if it can."""

import copy
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from runner.benchmarks.kernelbench.modules import Sizes, built_for, run_file
from runner.core.errors import ReferenceFault
from runner.ops.draw import spec_of
from runner.opspec.fields import COMMON_FIELDS
from runner.opspec.shape import Shape
from runner.opspec.tensors import Specs
from runner.standalone.module_class import without_data
from runner.standalone.tensor_trees import each, tensors_in

# A forward pass that reads values is not run for its sizes above this.
MOST_BYTES_TO_RUN = 2**28
# A step without data takes a millisecond, so a long recurrence is quicker with data.
MOST_STEPS_WITHOUT_DATA = 1500


class _TooManySteps(Exception):
    pass


class _Watch(TorchDispatchMode):
    """The largest result of any step of a forward pass, and whether a step is random."""

    largest_bytes = steps = 0
    is_random = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.is_random |= any(word in func.__name__ for word in ("bernoulli", "dropout", "rand", "uniform", "normal_"))
        if not (func.is_view):
            for tensor in tensors_in(result):
                self.largest_bytes, self.steps = max(self.largest_bytes, tensor.nbytes), self.steps + 1
                if tensor.is_meta and self.steps > MOST_STEPS_WITHOUT_DATA:
                    raise _TooManySteps
        return result


@dataclass(frozen=True)
class ForwardTrace:
    order: list[str]  # the parameters of `forward`
    inputs: Specs
    plain_arguments: dict[str, Any]
    tensor_bytes: int  # of the inputs and the results
    weight_bytes: int
    largest_step_bytes: int
    steps: int
    is_random: bool
    has_batch_norm: bool


def trace(shape: Shape) -> ForwardTrace:
    """Raises ReferenceFault, or whatever the problem's own code does, if that does not take the shape."""
    names, dtype = names_at(shape), getattr(torch, shape.dtype)
    model, arguments = without_data(partial(built_for, names, names["Model"])), without_data(names["get_inputs"])
    model.to("meta", dtype)
    arguments = each(lambda tensor: tensor.to("meta", dtype if tensor.is_floating_point() else None), list(arguments))
    given = dict(zip(_parameters(model), arguments, strict=False))
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    plain = {name: value for name, value in given.items() if name not in tensors}
    if not tensors or tensors_in(list(plain.values())):
        raise ReferenceFault("get_inputs must return tensors and plain values, and no lists of tensors")
    watch, results = _watched(names, model, arguments, dtype)
    if not all(tensor.numel() for tensor in (*tensors.values(), *results)):
        raise ReferenceFault("an input or a result is empty at these sizes")
    return ForwardTrace(
        order=list(given),
        inputs={name: spec_of(tensor) for name, tensor in tensors.items()},
        plain_arguments=plain,
        tensor_bytes=sum(tensor.nbytes for tensor in (*tensors.values(), *results)),
        weight_bytes=sum(weight.nbytes for weight in model.parameters()),
        largest_step_bytes=watch.largest_bytes,
        steps=watch.steps,
        is_random=watch.is_random,
        has_batch_norm=any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in model.modules()),
    )


def footprint(shape: Shape) -> tuple[int, ...]:
    found = trace(shape)
    return found.tensor_bytes, found.tensor_bytes + found.weight_bytes, found.largest_step_bytes


def changed_sizes(shape: Shape) -> Sizes:
    fields = {name: field for name, field in shape.op.fields.items() if name not in COMMON_FIELDS}
    return {name: (field.default, shape[name]) for name, field in fields.items() if shape[name] != field.default}


@lru_cache(4)
def names_at(shape: Shape) -> dict[str, Any]:
    """Runs the problem's file with the shape's sizes, and gives what it defines."""
    return run_file(shape.op.files[0], changed_sizes(shape))


def stateless(module: Any, has_no_data: bool, copies: dict[int, Any]) -> Any:
    """Makes a copy that shares only the weights, so that no call leaves anything for the next."""
    if id(module) not in copies:
        own = copies[id(module)] = copy.copy(module)
        state = {name: value for name, value in vars(own).items() if isinstance(value, Tensor) or name == "_buffers"}
        vars(own).update(each(lambda tensor: tensor.to("meta") if has_no_data else tensor.clone(), state))
        own._parameters = each(lambda tensor: tensor.to("meta") if has_no_data else tensor, own._parameters)
        own._modules = {
            name: part if part is None else stateless(part, has_no_data, copies) for name, part in own._modules.items()
        }
    return copies[id(module)]


def _parameters(model: nn.Module) -> Iterator[str]:
    for parameter in inspect.signature(model.forward).parameters.values():
        is_many = parameter.kind == parameter.VAR_POSITIONAL
        yield from (f"{parameter.name}{number}" for number in range(99)) if is_many else [parameter.name]


def _watched(names: dict[str, Any], model: nn.Module, arguments: list[Any], dtype: torch.dtype) -> tuple[_Watch, Any]:
    """Watches one forward pass, without data if it can be."""
    try:
        with torch.no_grad(), _Watch() as watch:
            return watch, tensors_in(stateless(model, True, {})(*arguments))
    except (RuntimeError, NotImplementedError, _TooManySteps) as error:
        if "meta" not in str(error).lower() and not isinstance(error, _TooManySteps):
            raise
    if sum(tensor.nbytes for tensor in (*tensors_in(arguments), *model.parameters())) > MOST_BYTES_TO_RUN:
        return watch, []
    model = built_for(names, names["Model"]).to(dtype)
    arguments = each(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, names["get_inputs"]())
    with torch.no_grad(), watch:
        return watch, tensors_in(model(*arguments))
