"""Inputs and value probes for an op that needs none of its own."""

from collections.abc import Sequence

from torch import Tensor

from runner.inputs.draw import BLEND, Draw, Inputs, Probe, Tensors
from runner.numerics.formats import Arithmetic
from runner.opspec.shape import Shape

PROBES = [
    Probe("large_values", note="on large values of one sign"),
    Probe("small_values", note="on small values"),
    Probe("mixed_scales", note="on rows of very different sizes"),
    Probe("zeros", note="when some rows are all zero"),
]


def plain_inputs(probed: str, mirrored: Sequence[str]) -> Inputs:
    """Standard-normal tensors, of which the probes vary the one named `probed`, row by row.

    Negating the tensors in `mirrored` must negate the result.
    """

    def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
        return [Probe(BLEND, note=PROBES[2].note)] if blended else PROBES

    def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
        for tensor in tensors.values():
            draw.fill_normal(tensor)
        tensors[probed].copy_(_varied(tensors[probed].float(), draw))

    return Inputs(probes, fill, tuple(mirrored))


def _varied(values: Tensor, draw: Draw) -> Tensor:
    check, rows = draw.probe.check, (*values.shape[:-1], 1)
    if check == "large_values":
        # Squares leave the range of a narrow format, and sums of a few hundred values stay inside it.
        return values.abs() * draw.arithmetic.large**0.5
    if check == "small_values":
        return values * draw.arithmetic.small
    if check == "zeros":
        return values * draw.randint(0, 2, *rows)
    is_mixed = check in ("mixed_scales", BLEND) and "mixed_scales" not in draw.waived
    return values * draw.powers_of_two(4, *rows) if is_mixed else values
