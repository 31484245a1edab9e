"""The definition of a backward pass, made from that of its forward op."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import torch

from runner.inputs.definition import Definition, DerivedResults
from runner.inputs.draw import RANDOM, Draw, Mistake, Probe, Tensors
from runner.inputs.plain_reference import with_gradients
from runner.inputs.upstream import fill_upstream, is_for_upstream, upstream_probes
from runner.numerics.budget import Expected
from runner.numerics.derived import derive
from runner.numerics.formats import Arithmetic
from runner.opspec.shape import Shape

# A weight's gradient is summed in blocks of so many rows.
ROW_BLOCKS = (1, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
MOST_ELEMENTS_FOR_MISTAKES = 2**19


def backward_definition(forward: Definition, whole: Shape) -> Definition:
    forward = forward if forward.has_gradients(whole) else replace(forward, gradients=None)

    def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
        return [*upstream_probes(shape, blended), *forward.probes(shape.forward_shape, arithmetic, blended)]

    def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
        own = copy(draw)
        own.probe = RANDOM if is_for_upstream(draw.probe) else draw.probe
        forward.fill(shape.forward_shape, _forward_inputs(shape, tensors), own)
        fill_upstream(_upstream(shape, tensors), draw)

    def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
        own, inputs = shape.forward_shape, _forward_inputs(shape, tensors)
        if own is shape:  # for a usual mistake of the forward op
            return forward.expected(shape, tensors, arithmetic, device)
        if forward.caller:
            return DerivedResults(
                derive(with_gradients(forward.caller(own), shape), tensors, arithmetic, 0, shape.gradients)
            )
        results = forward.expected(own, inputs, arithmetic, device)
        zero_undefined_upstream(shape, tensors, results)
        if forward.gradients:
            found = forward.gradients(own, inputs, results, _upstream(shape, tensors), arithmetic, device)
            return results | {name: found[source] for source, name in shape.gradients.items()}
        return _derived_from_values(forward, shape, tensors, arithmetic, results)

    def mistakes(shape: Shape, tensors: Tensors, result: str) -> Iterator[Mistake]:
        if result not in shape.gradients.values():
            yield from forward.mistakes_for(shape.forward_shape, _forward_inputs(shape, tensors), result)
        elif sum(tensor.numel() for tensor in tensors.values()) <= MOST_ELEMENTS_FOR_MISTAKES:
            own = next(iter(shape.upstream.values()))
            for words, kept in (forward.partial_sums or _first_rows)(shape, tensors[own].shape, result):
                yield f"a sum over only {words}", shape, tensors | {own: tensors[own] * kept}

    def on_forward(function: Callable[[Shape, Tensors], Any]) -> Callable[[Shape, Tensors], Any]:
        return lambda shape, tensors: function(shape.forward_shape, _forward_inputs(shape, tensors))

    return replace(
        forward,
        probes=probes,
        fill=fill,
        expected=expected,
        padding=on_forward(forward.padding),
        stores=on_forward(forward.stores),
        result_mistakes=mistakes,
        is_derived=not forward.gradients,
        takes_any_device=forward.takes_any_device and bool(forward.gradients),
    )


def zero_undefined_upstream(shape: Shape, tensors: Tensors, expected: dict[str, Expected]) -> None:
    """Where a kernel may give any value, nothing flows back. So every gradient has one right value."""
    for name, own in () if shape.spec.reference else shape.upstream.items():
        tensors[own].masked_fill_(~expected[name].informative(), 0)


def _derived_from_values(
    forward: Definition, shape: Shape, tensors: Tensors, arithmetic: Arithmetic, results: dict[str, Expected]
) -> DerivedResults:
    """Differentiates the float64 values of a hand-written reference. Its forward budgets stay as they are."""

    def values(inputs: Tensors) -> Tensors:
        found = forward.expected(shape.forward_shape, inputs, arithmetic, "cpu")
        return {name: found[name].value.to(tensors[own].dtype) for name, own in shape.upstream.items()}

    def gradients(given: Tensors) -> Tensors:
        found = with_gradients(values, shape)(given)
        return {name: found[name] for name in shape.gradients.values()}

    # The built-in references round where a kernel may. Of a user's, that is not known.
    strict = (
        arithmetic if shape.spec.shape_class else replace(arithmetic, declared=(*arithmetic.declared, "as_written"))
    )
    derived = DerivedResults(derive(gradients, tensors, strict, 0))
    derived.update(results)
    return derived


def _first_rows(shape: Shape, dims: torch.Size, result: str) -> Iterator[tuple[str, torch.Tensor]]:
    count = dims[:-1].numel()
    if shape.outputs()[result].dims[: len(dims) - 1] == dims[:-1]:  # it is no sum over the rows
        return
    whole_blocks = [count - count % size for size in ROW_BLOCKS]
    for rows in dict.fromkeys(rows for rows in (*ROW_BLOCKS, *whole_blocks, count - 1) if 0 < rows < count):
        yield f"the first {rows} of the {count} rows", (torch.arange(count) < rows).view(*dims[:-1], 1)


def _forward_inputs(shape: Shape, tensors: Tensors) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if name not in shape.upstream.values()}


def _upstream(shape: Shape, tensors: Tensors) -> Tensors:
    return {name: tensors[own] for name, own in shape.upstream.items()}
