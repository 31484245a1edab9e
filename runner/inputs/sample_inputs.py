"""Draws inputs from the sample tensors that a caller of assert_matches gave."""

from collections.abc import Callable

import torch
from torch import Tensor

from runner.inputs.draw import RANDOM, Draw, Probe, Tensors
from runner.inputs.general_probes import general_probes, vary
from runner.numerics.formats import Arithmetic
from runner.opspec.op import Op
from runner.opspec.shape import Shape

Redraw = Callable[[Tensor, Draw], Tensor]
# The first of these on which the reference is well defined is used. The later ones keep more of the sample's structure.
REDRAWS: tuple[Redraw, ...] = (
    lambda sample, draw: draw.randn(*sample.shape).where(sample.float().isfinite(), sample.float()),
    lambda sample, draw: sample.flatten()[draw.randperm(sample.numel())].view(sample.shape),
    lambda sample, draw: sample.double() * (1 - 0.5 / (1 + draw.number)),
    lambda sample, draw: sample,
)


class SampleInputs:
    def __init__(self, op: Op, caller: Callable[[Shape], Callable[[Tensors], Tensors]]) -> None:
        self._samples: Tensors = torch.load(str(op.samples), weights_only=True)
        self._free = [
            name for name, sample in self._samples.items() if sample.is_floating_point() and name not in op.fixed
        ]
        self._caller = caller
        self._redraw: Redraw | None = None

    def probes(self, shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
        return general_probes(arithmetic, blended, len(self._free)) if self._free else []

    def fill(self, shape: Shape, tensors: Tensors, draw: Draw) -> None:
        if draw.number and self._redraw is None:
            self._redraw = self._choose(shape, Draw(RANDOM, draw.arithmetic, 0, 1))
        for name, tensor in tensors.items():
            sample = self._samples[name]
            tensor.copy_(self._redraw(sample, draw) if self._redraw and draw.number and name in self._free else sample)
        vary([tensors[name] for name in self._free], draw)

    def _choose(self, shape: Shape, draw: Draw) -> Redraw:
        def undefined(redraw: Redraw) -> float:
            tensors = {name: sample.clone() for name, sample in self._samples.items()}
            for name in self._free:
                tensors[name].copy_(redraw(tensors[name], draw))
            try:
                results = self._caller(shape)(tensors)
            except Exception:  # it does not take such values
                return torch.inf
            return sum(int((~result.double().isfinite()).sum()) for result in results.values())

        as_given = undefined(REDRAWS[-1])
        return next(redraw for redraw in REDRAWS if undefined(redraw) <= as_given)
