"""Draws the inputs of an op that has a plain reference, as its description declares them."""

import random
from collections.abc import Mapping

import numpy
import torch
from torch import Tensor

from runner.core.errors import MalformedCase, ReferenceFault, describe
from runner.ops.builders.function import named_values
from runner.ops.draw import Draw, Probe, Tensors
from runner.ops.files.hints import SpecialInputs
from runner.ops.general_probes import FREE, Bounds, inner_bounds
from runner.opspec.outline import outline_of
from runner.opspec.shape import Shape
from runner.standalone.calling import kind_of
from runner.standalone.placement import on
from runner.standalone.signatures import Callee

# For integers of more than one byte that have no `low` and `high`. Their products and sums then do not overflow.
USUAL_INTEGER_RANGE = 100
SPECIAL = "special_inputs"


class DeclaredInputs:
    def __init__(self, make: Callee | None, special_inputs: Mapping[str, SpecialInputs]) -> None:
        self._make, self._special_inputs = make, special_inputs

    def probes(self) -> list[Probe]:
        """`make` itself gives the values of these."""
        return [
            Probe(SPECIAL, each.words, variant=number, argument=each.argument)
            for number, each in enumerate(self._special_inputs.values())
        ]

    def draw(self, shape: Shape, tensors: Tensors, draw: Draw) -> dict[str, Bounds]:
        """Fills the tensors, and gives the bounds of the floats that `make` leaves to it."""
        made, bounds = self._made(shape, tensors, draw), {}
        for name, tensor in tensors.items():
            low, high = shape.op.formulas.inputs[name].bounds(shape)
            if name in made:
                tensor.copy_(made[name])
            elif not tensor.is_floating_point():
                _fill_integers(tensor, low, high, draw)
            else:
                bounds[name] = low, high
                if bounds[name] == FREE:
                    draw.fill_normal(tensor)
                else:
                    _fill_range(tensor, bounds[name], draw)
        return bounds

    def _made(self, shape: Shape, tensors: Tensors, draw: Draw) -> Tensors:
        if not self._make:
            return {}
        probe = list(self._special_inputs)[draw.probe.variant] if draw.probe.check == SPECIAL else None
        seed = int(draw.randint(0, 2**31))
        random.seed(seed)
        numpy.random.seed(seed)
        with torch.random.fork_rng(devices=[]), on(torch.device("cpu")):
            torch.default_generator.manual_seed(seed)
            try:
                returned = self._make({"probe": probe} | named_values(outline_of(shape)))
            except Exception as error:
                raise ReferenceFault(f"make raised {describe(error)}") from error
        if not isinstance(returned, Mapping):
            raise MalformedCase(f"make must return a dict of inputs, not {kind_of(returned)}")
        made = {name: _as_tensor(name, value) for name, value in returned.items()}
        made = {name: value for name, value in made.items() if name in tensors or name not in shape.op.formulas.inputs}
        for name, value in made.items():
            if name not in tensors:
                raise MalformedCase(f"make returns {name}, which is not under inputs")
            if value.shape != tensors[name].shape or value.is_floating_point() != tensors[name].is_floating_point():
                found, wanted = (f"{each.dtype} {list(each.shape)}" for each in (value, tensors[name]))
                raise MalformedCase(f"make returns {name} as {found}, but inputs declares {wanted}")
        return made


def _as_tensor(name: str, value: object) -> Tensor:
    try:
        return torch.as_tensor(value).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise MalformedCase(f"make returns {kind_of(value)} for {name}, not a tensor") from error


def _fill_integers(tensor: Tensor, low: float | None, high: float | None, draw: Draw) -> None:
    smallest, largest = (
        (0, 1) if tensor.dtype == torch.bool else (torch.iinfo(tensor.dtype).min, torch.iinfo(tensor.dtype).max)
    )
    reach = 256 if tensor.element_size() == 1 else USUAL_INTEGER_RANGE
    first = (
        int(low) if low is not None else 0 if high is not None and high > 0 else max(smallest, int(high or 0) - reach)
    )
    last = int(high) - 1 if high is not None else min(largest, max(first, 0) + reach - 1)
    values = draw.randint(first, min(last + 1, 2**63 - 1), tensor.numel())
    # Both ends of the range occur, as faults are likeliest there.
    if len(values) > 2:
        ends = torch.tensor([first, min(last, 2**63 - 1)], device=values.device)
        values[draw.randperm(min(len(values), 2**16))[:2]] = ends
    elif len(values) and draw.number == 0:  # with so few, one draw has the top end, and the next has not
        values[0] = min(last, 2**63 - 1)
    elif len(values) and draw.number == 1 and first < last:
        values[0].clamp_(max=last - 1)
    tensor.copy_(values.view(tensor.shape))


def _fill_range(tensor: Tensor, bounds: Bounds, draw: Draw) -> None:
    """Draws uniformly between two bounds. With one bound, it draws half of a normal distribution beside that bound."""
    (low, high), inside = bounds, inner_bounds(bounds, tensor.dtype)

    def within(noise: Tensor) -> Tensor:
        if low is not None and high is not None:
            values = low + (high - low) * torch.special.ndtr(noise.double())
        else:
            values = low + noise.abs().double() if low is not None else (high or 0) - noise.abs().double()
        # Rounding may carry a value across its bound. In a range that holds no value of the dtype, it must.
        return values.clamp_(*inside) if inside[0] <= inside[1] else values

    draw.fill_normal(tensor, within)
