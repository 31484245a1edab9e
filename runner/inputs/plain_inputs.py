"""Inputs and value probes for an op that is written as a Python class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from runner.inputs.definition import Definition
from runner.inputs.draw import BLEND, Draw, Probe, Tensors
from runner.numerics.formats import Arithmetic
from runner.opspec.shape import Shape

PROBES = [
    Probe("large_values", note="on large values of one sign"),
    Probe("small_values", note="on small values"),
    Probe("mixed_scales", note="on rows of very different sizes"),
    Probe("zeros", note="when some rows are all zero"),
]


def plain_inputs(probed: str, mirrored: Sequence[str] = ()) -> Definition:
    """Standard-normal tensors, of which the probes vary the one named `probed`, row by row.

    `mirrored` is accepted and has no effect: new values come from a second draw, which is right for every op.
    """

    def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
        return [Probe(BLEND, note=PROBES[2].note)] if blended else PROBES

    def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
        for tensor in tensors.values():
            draw.fill_normal(tensor, (lambda noise: noise > 0) if tensor.dtype == torch.bool else lambda noise: noise)
        if tensors[probed].is_floating_point():
            tensors[probed].copy_(_varied(tensors[probed].float(), draw))

    return Definition(probes, fill)


def _varied(values: Tensor, draw: Draw) -> Tensor:
    check, rows = draw.probe.check, values[..., :1].shape if values.dim() else ()
    if check == "large_values":
        # Squares leave the range of a narrow format, and sums of a few hundred values stay inside it.
        return values.abs() * draw.arithmetic.large**0.5
    if check == "small_values":
        return values * draw.arithmetic.small
    if check == "zeros":
        return values * draw.randint(0, 2, *rows)
    is_mixed = check in ("mixed_scales", BLEND) and "mixed_scales" not in draw.waived
    return values * draw.powers_of_two(4, *rows) if is_mixed else values
