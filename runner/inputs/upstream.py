"""Values for the upstream gradients, which a backward pass starts from."""

import torch

from runner.inputs.draw import BLEND, Draw, Probe, Tensors
from runner.opspec.shape import Shape

CHECK = "upstream_values"
CONSTANT = Probe(CHECK, 0, "when the upstream gradient is all ones", condition=("upstream_strides", "expanded"))
ZERO_ROWS = Probe(CHECK, 1, "when every third row of the upstream gradient is zero")
TINY = Probe(CHECK, 2, "when the upstream gradient is tiny")
LARGE = Probe(CHECK, 3, "when the upstream gradient is large")
ENDS = Probe(CHECK, 4, "when only the first and the last row of the upstream gradient are not zero")
UNUSED = "unused_result"
# In float16, a probe that makes the inputs large leaves the gradients this much less room.
ROOM = 2.0**-6
ROOMY = ("random", "small_values", "zeros", "zero_channel", "peaked")


def upstream_probes(shape: Shape, blended: bool) -> list[Probe]:
    names = list(shape.upstream) if len(shape.upstream) > 1 else []
    unused = [
        Probe(UNUSED, number, f"when the upstream gradient of {name} is zero", condition=(UNUSED, name))
        for number, name in enumerate(names)
    ]
    return [CONSTANT, *unused[-1:]] if blended else [CONSTANT, ZERO_ROWS, TINY, LARGE, ENDS, *unused]


def is_for_upstream(probe: Probe) -> bool:
    return probe.check in (CHECK, UNUSED)


def fill_upstream(upstream: Tensors, draw: Draw) -> None:
    probe = draw.probe.check, draw.probe.variant
    for number, tensor in enumerate(upstream.values()):
        draw.fill_normal(tensor)
        if not tensor.numel():
            continue
        is_narrow = tensor.dtype == torch.float16 or draw.arithmetic.largest < 1e30
        tiny, large = (2.0**-8, 2.0**6) if is_narrow else (2.0**-30, 2.0**20)
        rows = tensor.view(-1, tensor.shape[-1] if tensor.dim() > 1 else 1)
        if probe == (CHECK, CONSTANT.variant):
            tensor.fill_(1)
        elif probe == (CHECK, ZERO_ROWS.variant):
            rows[::3] = 0
        elif probe == (CHECK, ENDS.variant):
            rows[1:-1] = 0
        elif probe[0] == CHECK:
            tensor.mul_(tiny if probe[1] == TINY.variant else large)
        elif probe[0] == UNUSED:
            tensor.mul_(number != probe[1])
        elif is_narrow and probe[0] not in ROOMY:
            tensor.mul_(ROOM)
        # The other probes take turns among 12 rows or 7, so that with 5 each meets every kind of row.
        if probe[0] == BLEND and CHECK not in draw.waived:
            rows[1::5] = 0
            rows[2::5] *= 1 if is_narrow else tiny
            rows[3::5] *= 1 if is_narrow else large
