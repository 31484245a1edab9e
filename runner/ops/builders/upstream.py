"""Values for the upstream gradients, which a backward pass starts from."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from runner.ops.draw import BLEND, Draw, Probe, Tensors
from runner.ops.general_probes import ABSORBED_POWERS, ABSORBING, after_a_large_term

CHECK, UNUSED = "upstream_values", "unused_result"
# In float16, a probe that makes the inputs large leaves the gradients this much less room.
ROOM = 2.0**-6
ROOMY = ("random", "small_values", "zeros", "zero_channel", "peaked")
# In a blend, the inputs' rows take turns among 12 probes or 7. A period of 5 lets each meet every kind of row here.
BLEND_PERIOD = 5


def _rows(tensor: Tensor) -> Tensor:
    return tensor.view(-1, tensor.shape[-1] if tensor.dim() > 1 else 1)


def _is_narrow(tensor: Tensor, draw: Draw) -> bool:
    return tensor.dtype == torch.float16 or not draw.arithmetic.has_float32_range


def _ones(name: str, tensor: Tensor, draw: Draw) -> None:
    tensor.fill_(1)


def _zero_rows(name: str, tensor: Tensor, draw: Draw) -> None:
    _rows(tensor)[::3] = 0


def _tiny(name: str, tensor: Tensor, draw: Draw) -> None:
    tensor.mul_(2.0**-8 if _is_narrow(tensor, draw) else 2.0**-30)


def _large(name: str, tensor: Tensor, draw: Draw) -> None:
    tensor.mul_(2.0**6 if _is_narrow(tensor, draw) else 2.0**20)


def _only_ends(name: str, tensor: Tensor, draw: Draw) -> None:
    _rows(tensor)[1:-1] = 0


def _zero_if(unused: str, name: str, tensor: Tensor, draw: Draw) -> None:
    tensor.mul_(name != unused)


def _beside_a_forward_probe(name: str, tensor: Tensor, draw: Draw) -> None:
    is_narrow, rows = _is_narrow(tensor, draw), _rows(tensor)
    is_absorbing = draw.probe.note == ABSORBING and not draw.arithmetic.sums.unit_roundoff
    if is_absorbing:  # the backward pass has sums too
        rows.copy_(after_a_large_term(ABSORBED_POWERS[draw.probe.variant], rows.float(), draw))
    if is_narrow and draw.probe.check not in ROOMY:
        tensor.mul_(ROOM)
    if draw.probe.check == BLEND and CHECK not in draw.waived:
        rows[1::BLEND_PERIOD] = 0
        if not is_narrow:
            _tiny(name, rows[2::BLEND_PERIOD], draw)
            _large(name, rows[3::BLEND_PERIOD], draw)


CONSTANT = Probe(CHECK, "when the upstream gradient is all ones", _ones, condition=("upstream_strides", "expanded"))
PROBES = [
    CONSTANT,
    Probe(CHECK, "when every third row of the upstream gradient is zero", _zero_rows),
    Probe(CHECK, "when the upstream gradient is tiny", _tiny),
    Probe(CHECK, "when the upstream gradient is large", _large),
    Probe(CHECK, "when only the first and the last row of the upstream gradient are not zero", _only_ends),
]


def upstream_probes(results: Sequence[str], blended: bool) -> list[Probe]:
    """Lists the probes for the upstream gradients of these results."""
    unused = [
        Probe(
            UNUSED, f"when the upstream gradient of {name} is zero", partial(_zero_if, name), condition=(UNUSED, name)
        )
        for name in results
        if len(results) > 1
    ]
    return [CONSTANT, *unused[-1:]] if blended else [*PROBES, *unused]


def is_for_upstream(probe: Probe) -> bool:
    return probe.check in (CHECK, UNUSED)


def fill_upstream(upstream: Tensors, draw: Draw) -> None:
    """`upstream` has each gradient under the name of its result."""
    apply: Callable[..., object] = draw.probe.apply if is_for_upstream(draw.probe) else _beside_a_forward_probe
    for name, tensor in upstream.items():
        draw.fill_normal(tensor)
        if tensor.numel():
            apply(name, tensor, draw)
