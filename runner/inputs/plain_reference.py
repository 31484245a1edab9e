"""A user's plain PyTorch reference: loading it, calling it, and learning its results from one run."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import Parameter
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from runner.core.autograd import Pullback, torch_vjp
from runner.core.calling import flattened, kind_of
from runner.core.errors import MalformedCase, UsageError, describe, unknown
from runner.core.importing import import_source
from runner.core.process_state import AT_IMPORT
from runner.core.signatures import Callee, like_reference, parameters
from runner.inputs.draw import Tensors
from runner.inputs.flop_count import FlopCount
from runner.inputs.problem_code import problem_code
from runner.numerics.derived.wide_tensor import eager
from runner.numerics.formats import ITEM_BYTES
from runner.opspec.expressions import Expression
from runner.opspec.op import Observed, Op, Operand
from runner.opspec.shape import Shape, TensorSpec

PLAIN_TYPES = (bool, int, float, str, type(None), torch.dtype)


def find_function(target: str, module: ModuleType | None = None) -> Callable[..., Any]:
    """What file.py:name or module:name names. The name may have dots, as in ops.aten.relu."""
    source, _, path = target.rpartition(":")
    found: Any = module
    if found is None:
        with AT_IMPORT.active():
            found = import_source(source)
    for name in path.split("."):
        if not hasattr(found, name):
            functions = [key for key, value in vars(found).items() if callable(value) and key[0] != "_"]
            raise unknown("function", name, functions, f" in {source}")
        found = getattr(found, name)
    if not callable(found):
        raise UsageError(f"{path} in {source} is {kind_of(found)}, not a function.")
    return found.apply if isinstance(found, type) and issubclass(found, torch.autograd.Function) else found


def fields_for_code(shape: Shape) -> dict[str, Any]:
    """What a reference or a `make` function may name, beside tensors."""
    return (
        shape.values
        | {name: shape[name] for name in shape.spec.derived}
        | shape.settings()
        | {"dtype": getattr(torch, shape.dtype), "out_dtype": getattr(torch, shape.result_dtype)}
    )


def load_checked(key: str, target: str, op: Op, tensors: list[str]) -> Callee:
    """The case's `reference` or `make` function. It must take all `tensors`, and need nothing that is lacking."""
    try:
        function = find_function(target)
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from error
    except (Exception, SystemExit) as error:
        raise UsageError(f"{key}: cannot import {target.rpartition(':')[0]} ({describe(error)}).") from error
    is_opaque = all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters(function))
    callee = like_reference(function, tensors if is_opaque else [], tensors, op.fields, {})
    name = target.rpartition(":")[2]
    for missing in (each for each in tensors if each not in callee.names):
        raise unknown("parameter", missing, callee.defaults, f" under inputs: the {key} {name} does not take it")
    for missing in (
        each for each in callee.required if each not in (*tensors, *op.fields, *op.arguments, *op.derived, "probe")
    ):
        raise UsageError(
            f"{key}: {name} needs '{missing}': add it to the case as a field{' or an input' if tensors else ''}."
        )
    return callee


class PlainReference:
    def __init__(self, op: Op) -> None:
        self.op = op
        if op.problem:
            self.callee = Callee(problem_code(op).reference(op))
        else:
            self.callee = load_checked("reference", str(op.reference), op, list(op.inputs))

    def caller(self, shape: Shape) -> Callable[[Tensors], Tensors]:
        """A function from the inputs to every result, the updated inputs included."""
        return lambda tensors: self._returned(shape, tensors) | {name: tensors[name] for name in shape.updated()}

    def observed(self, shape: Shape, tensors: Tensors) -> Op:
        """The op with what one run on `tensors` shows: its results, its FLOPs, and the inputs that it changes."""
        op, versions = shape.spec, {name: tensor._version for name, tensor in tensors.items()}
        with eager(), torch.no_grad(), FlopCount() as flops:
            returned = self._returned(shape, tensors)
        changed = [name for name, tensor in tensors.items() if tensor._version != versions[name]]
        updates = tuple(changed) if op.updates_are_observed else op.updates
        for name in set(op.updates) - set(changed) - set(returned):
            if tensors[name].numel():
                raise MalformedCase(f"updates lists {name}, but the reference does not change it in place")
        results = {name: spec_of(result) for name, result in returned.items() if name not in updates}
        if not results and not updates:
            advice = f": if {', '.join(changed)} is its result, list that under updates" if changed else ""
            raise MalformedCase(f"the reference returns no tensor{advice}")
        offered = {*op.inputs, *shape.settings()}
        defaults = {
            name: value for name, value in self.callee.defaults.items() if name not in offered and _is_plain(value)
        }
        defaults |= {
            name: value for name, value in fields_for_code(shape).items() if name in self.callee.names - offered
        }
        observed = Observed(
            order=tuple(name for name in self.callee.defaults if name in offered or name in defaults),
            defaults=defaults,
            aliases={key: name for key in results for name in updates if returned[key] is tensors[name]},
            clobbers=tuple(name for name in changed if name not in updates),
            steps=flops.steps,
            elements=flops.elements,
        )
        outputs = {
            name: Operand(Expression(list(spec.dims)), Expression(repr(spec.dtype))) for name, spec in results.items()
        }
        return replace(
            op, outputs=outputs, updates=updates, flops=op.flops or Expression(flops.total), observed=observed
        )

    def _returned(self, shape: Shape, tensors: Tensors) -> Tensors:
        returned = self.callee(fields_for_code(shape) | tensors)
        if isinstance(returned, Mapping):
            results = {str(name): value for name, value in returned.items() if value is not None}
        else:
            values = [value for value in flattened(returned) if value is not None]
            usual = ["out"] if len(values) == 1 else [f"out{number}" for number in range(len(values))]
            names = self.op.result_names or (getattr(returned, "_fields", ()) if len(values) > 1 else ()) or usual
            if self.op.result_names and len(names) != len(values):
                raise MalformedCase(f"outputs names {len(names)} results, but the reference returns {len(values)}")
            results = dict(zip(names if len(names) == len(values) else usual, values, strict=True))
        for name, value in results.items():
            if not isinstance(value, Tensor) or spec_of(value).dtype not in ITEM_BYTES:
                what = f"a tensor of {value.dtype}" if isinstance(value, Tensor) else kind_of(value)
                raise MalformedCase(f"the reference returns {what} for {name}, not a real, integer or bool tensor")
        return results


def reference_vjp(call: Callable[[Tensors], Tensors], tensors: Tensors, names: list[str]) -> tuple[Tensors, Pullback]:
    """What autograd saves is copied, as a reference may go on to change it in place."""
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved):
        return torch_vjp(call, tensors, names)


def with_gradients(call: Callable[[Tensors], Tensors], shape: Shape) -> Callable[[Tensors], Tensors]:
    """A function that also takes the shape's upstream gradients, and also gives its gradients."""

    def both_passes(tensors: Tensors) -> Tensors:
        inputs = {name: tensor for name, tensor in tensors.items() if name not in shape.upstream.values()}
        results, pullback = reference_vjp(call, inputs, list(shape.gradients))
        found = pullback({name: tensors[own] for name, own in shape.upstream.items()}, False)
        zeros = {name: torch.zeros_like(tensors[name]) for name, each in found.items() if each is None}
        return results | {shape.gradients[name]: each for name, each in (found | zeros).items()}

    return both_passes


def spec_of(tensor: Tensor) -> TensorSpec:
    return TensorSpec(tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))


def _is_plain(value: Any) -> bool:
    """Whether a repro script can spell it."""
    return value is not Parameter.empty and all(type(leaf) in PLAIN_TYPES for leaf in flattened(value))
