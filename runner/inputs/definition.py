"""The code of an op, as a worker loads it: how to draw its inputs, and what results they should give."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from operator import methodcaller
from types import ModuleType
from typing import Any

import torch

from runner.core.errors import ReferenceFault
from runner.core.job import as_override
from runner.inputs.declared_inputs import DeclaredInputs
from runner.inputs.draw import Draw, Mistake, Probe, Store, Tensors
from runner.inputs.plain_reference import PlainReference
from runner.inputs.sample_inputs import SampleInputs
from runner.numerics.budget import Expected
from runner.numerics.derived import Derived, derive
from runner.numerics.formats import Arithmetic
from runner.opspec.op import Op
from runner.opspec.shape import ImpossibleShape, Shape


def _nothing(*_: object) -> Any:
    return {}


@dataclass(frozen=True)
class Definition:
    """Each of these is the function of the same name in the op's module."""

    # The value probes for a shape. With `blended`, few draws that hold them all.
    probes: Callable[[Shape, Arithmetic, bool], list[Probe]]
    fill: Callable[[Shape, Tensors, Draw], None]
    # The float64 value and the budget of each result. The last argument is a torch device that has float64.
    expected: Callable[[Shape, Tensors, Arithmetic, str], dict[str, Expected]] = _nothing
    # For each input with undefined slots, a mask over its leading axes.
    padding: Callable[[Shape, Tensors], Tensors] = _nothing
    # For each negated input that is packed into bytes, the sign bits along its last axis.
    sign_bits: Callable[[Shape], Tensors] = _nothing
    # For a large input of which only some rows are overwritten. It is compared bit for bit, and is not in `expected`.
    stores: Callable[[Shape, Tensors], dict[str, Store]] = _nothing
    mistakes: Callable[[Shape, Tensors], Iterable[Mistake]] = _nothing
    # (shape, inputs, expected results, upstream gradients, arithmetic, device) → the gradient of each input.
    # Without it, the gradients and their budgets are derived from the values that `expected` gives.
    gradients: Callable[..., dict[str, Expected]] | None = None
    # Whether `gradients` holds for this shape.
    has_gradients: Callable[[Shape], bool] = lambda shape: True
    # (shape, a result's sizes, a gradient's name) → masks of the result, over which a faulty kernel may have summed.
    partial_sums: Callable[[Shape, torch.Size, str], Iterable[tuple[str, torch.Tensor]]] | None = None

    # No module defines these.
    caller: Callable[[Shape], Callable[[Tensors], Tensors]] | None = None  # of a plain reference
    result_mistakes: Callable[[Shape, Tensors, str], Iterable[Mistake]] | None = None
    is_derived: bool = False  # whether `expected` gives DerivedResults
    takes_any_device: bool = False  # whether its tensors may be on torch's default device, whichever that is

    def mistakes_for(self, shape: Shape, tensors: Tensors, result: str) -> Iterable[Mistake]:
        return self.result_mistakes(shape, tensors, result) if self.result_mistakes else self.mistakes(shape, tensors)


def definition_of(op: Op) -> Definition:
    if op.shape_class:
        return _of_class(op.shape_class)
    members = vars(importlib.import_module(op.module)) if op.module else {}
    own = {field.name: members[field.name] for field in fields(Definition)[:-4] if field.name in members}
    own |= {"caller": None, "is_derived": False, "takes_any_device": not op.problem} if "expected" in own else {}
    return replace(_of_reference(op), **own) if op.reference else Definition(**own)


class DerivedResults(dict[str, Expected]):
    """Expected results whose budgets can be refined, before a kernel is failed."""

    def __init__(self, derived: Derived) -> None:
        super().__init__(derived.expected)
        self.derived = derived


def _of_reference(op: Op) -> Definition:
    reference = PlainReference(op)
    inputs = SampleInputs(op, reference.caller) if op.samples else DeclaredInputs(op)

    def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
        return DerivedResults(derive(reference.caller(shape), tensors, arithmetic, 0))

    return Definition(
        inputs.probes, inputs.fill, expected, mistakes=other_conventions, caller=reference.caller, is_derived=True
    )


def other_conventions(shape: Shape, tensors: Tensors) -> Iterator[Mistake]:
    """The same inputs under each other value of a field on which libraries differ."""
    for name, field in shape.spec.fields.items():
        for other in (shape.changed(**{name: value}) for value in field.conventions if value != shape[name]):
            with suppress(ImpossibleShape):
                other.validate()
                if other.inputs() == shape.inputs():
                    yield f"another convention, case.{name}={as_override(other[name])}", other, tensors


def _of_class(kind: type) -> Definition:
    """INPUTS and `reference` are in the class's module, or in inputs.py and reference.py beside its shape.py."""
    package, _, own = kind.__module__.rpartition(".")

    def module(name: str) -> ModuleType:
        return importlib.import_module(f"{package}.{name}" if package and own == "shape" else kind.__module__)

    def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
        """The reference takes one format for all results, so it is called once for each format."""
        by_format: dict[Arithmetic, dict[str, Expected]] = {}
        found = {}
        for name, spec in (shape.outputs() | shape.updated()).items():
            formats = arithmetic if spec.dtype == shape.result_dtype else arithmetic.for_result(spec.dtype)
            if formats not in by_format:
                copies = {name: tensor.clone() for name, tensor in tensors.items()}
                by_format[formats] = module("reference").reference(shape.instance, copies, formats, device)
            if not isinstance(each := by_format[formats].get(name), Expected) or each.value.shape != spec.dims:
                raise ReferenceFault(f"the reference must give an Expected of shape {list(spec.dims)} for {name}")
            whole = each.mapped(methodcaller("expand", spec.dims)).mapped(torch.Tensor.cpu).unless_nan()
            is_for_gradients = any(tensor.requires_grad for tensor in tensors.values())
            found[name] = whole if is_for_gradients else whole.mapped(torch.Tensor.detach)
        return found

    return replace(module("inputs").INPUTS, expected=expected)
