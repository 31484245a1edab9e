"""Builds the problem of an op that is written as a Python class, from `INPUTS` and `reference` in its module."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import methodcaller

import torch
from torch import Tensor

from runner.core.errors import ReferenceFault
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.builders.hand_derived import HandDefinition, problem_of_definition
from runner.ops.draw import BLEND, Draw, Probe, Tensors
from runner.ops.files.kinds import DescribedCode
from runner.ops.files.shape_class import PythonClass
from runner.ops.problem import BuildContext, Problem
from runner.opspec.shape import Shape

# Those that `expected_sum` takes into account.
PRECISIONS = ("half_accumulate", "tf32", "bf16_operands", "fp8")


def _large_values(values: Tensor, draw: Draw) -> None:
    # Squares leave the range of a narrow format, and sums of a few hundred values stay inside it.
    values.abs_().mul_(draw.arithmetic.large**0.5)


def _small_values(values: Tensor, draw: Draw) -> None:
    values.mul_(draw.arithmetic.small)


def _mixed_rows(values: Tensor, draw: Draw) -> None:
    if "mixed_scales" not in draw.waived:
        values.mul_(draw.powers_of_two(4, *_one_for_each_row(values)))


def _zero_rows(values: Tensor, draw: Draw) -> None:
    values.mul_(draw.randint(0, 2, *_one_for_each_row(values)))


def _one_for_each_row(values: Tensor) -> tuple[int, ...]:
    return values[..., :1].shape if values.dim() else ()


MIXED_ROWS = Probe("mixed_scales", "on rows of very different sizes", _mixed_rows)
PROBES = [
    Probe("large_values", "on large values of one sign", _large_values),
    Probe("small_values", "on small values", _small_values),
    MIXED_ROWS,
    Probe("zeros", "when some rows are all zero", _zero_rows),
]


@dataclass(frozen=True)
class PlainInputs:
    probed: str

    def probes(self, shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
        return [replace(MIXED_ROWS, check=BLEND)] if blended else PROBES

    def fill(self, shape: Shape, tensors: Tensors, draw: Draw) -> None:
        for tensor in tensors.values():
            draw.fill_normal(tensor, (lambda noise: noise > 0) if tensor.dtype == torch.bool else lambda noise: noise)
        if tensors[self.probed].is_floating_point():
            values = tensors[self.probed].float()
            draw.probe.apply(values, draw)
            tensors[self.probed].copy_(values)


def plain_inputs(probed: str) -> PlainInputs:
    """Draws standard-normal tensors, of which the probes vary the one named `probed`, row by row."""
    return PlainInputs(probed)


def from_class(shape: Shape, context: BuildContext) -> Problem:
    code = shape.op.code
    assert isinstance(code, PythonClass)
    with context.step("while loading the reference"):
        module = sys.modules[code.shape_class.__module__]
        inputs, reference = module.INPUTS, module.reference

    def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
        def run(formats: Arithmetic) -> dict[str, Expected]:
            copies = {name: tensor.clone() for name, tensor in tensors.items()}
            return reference(code.shape_class(**shape.values), copies, formats, device)

        found = _for_each_result(run, shape, arithmetic)
        is_for_gradients = any(tensor.requires_grad for tensor in tensors.values())
        return found if is_for_gradients else {name: each.mapped(Tensor.detach) for name, each in found.items()}

    definition = HandDefinition(probes=inputs.probes, fill=inputs.fill, expected=expected)
    return problem_of_definition(definition, DescribedCode(precisions=PRECISIONS), False, shape)


def _for_each_result(
    run: Callable[[Arithmetic], dict[str, Expected]], shape: Shape, arithmetic: Arithmetic
) -> dict[str, Expected]:
    """Runs the reference once for each format among the results, as it takes one format for all."""
    by_format: dict[Arithmetic, dict[str, Expected]] = {}
    found = {}
    for name, spec in shape.tensor_layout.results.items():
        formats = arithmetic if spec.dtype == shape.result_dtype else arithmetic.for_result(spec.dtype)
        if formats not in by_format:
            by_format[formats] = run(formats)
        expected = by_format[formats].get(name)
        if not isinstance(expected, Expected) or expected.value.shape != spec.dims:
            raise ReferenceFault(f"the reference must give an Expected of shape {list(spec.dims)} for {name}")
        found[name] = _with_nan_unjudged(expected.mapped(methodcaller("expand", spec.dims)).mapped(Tensor.cpu))
    return found


def _with_nan_unjudged(expected: Expected) -> Expected:
    undefined = expected.value.isnan()
    return replace(expected, judged=~undefined) if expected.judged is None and undefined.any() else expected
