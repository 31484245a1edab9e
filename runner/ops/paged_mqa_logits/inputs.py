from collections.abc import Callable

import torch
from torch import Tensor

from runner.inputs.draw import BLEND, Draw, Inputs, Probe, Tensors, bits
from runner.numerics.formats import E4M3, Arithmetic
from runner.ops.common.pages import fill_page_table, unused_slots
from runner.ops.paged_mqa_logits.shape import PagedMqaLogits

# A key that was scaled to fill e4m3 has about this deviation.
KEY_DEVIATION = 80.0

# How each probe changes the noise for q and for the cache.
VALUES: dict[str, Callable[[Tensor], Tensor]] = {
    "large_values": lambda noise: (noise.abs() * 60 + 128).clamp(max=E4M3.largest),
    "small_values": lambda noise: noise * 2**-7,
    "mixed_scales": lambda noise: noise.sign() * 2 ** (noise.abs() * 6 - 9).clamp(max=8),
    "zeros": torch.zeros_like,
}
NOTES = {
    "needles": "when each token has one head of its own, as if one were lost or repeated",
    "large_values": "when the terms are large and of one sign",
    "small_values": "when q and the cache are subnormal",
    "mixed_scales": "when values, scales and weights differ widely in size",
    "zeros": "when q and the cache are all zero",
    "zero_channel": "when a channel, a scale or a weight is zero",
}


def probes(shape: PagedMqaLogits, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    return [Probe(BLEND)] if blended else [Probe(check, note=note) for check, note in NOTES.items()]


def fill(shape: PagedMqaLogits, tensors: Tensors, draw: Draw) -> None:
    fill_page_table(shape, tensors, draw)
    # Values of every size, with some zeros, stand for all the probes in a blend.
    checks = {"mixed_scales", "zero_channel"} - draw.waived if draw.probe.check == BLEND else {draw.probe.check}
    change = next((VALUES[check] for check in checks if check in VALUES), None)
    q, k_cache, k_scale, weights = (tensors[name] for name in ("q", "k_cache", "k_scale", "weights"))
    narrow = draw.arithmetic.largest < 1e30
    # A kernel that declares half precision must be able to hold its scores.
    calm = 2.0**-10 if narrow and checks & {"large_values", "mixed_scales"} else 1.0
    draw.fill_normal(q, (lambda noise: change(noise) * calm) if change else lambda noise: noise)
    draw.fill_normal(k_cache, change or (lambda noise: noise * KEY_DEVIATION))
    draw.fill_normal(k_scale, lambda noise: 2 ** (noise / 2) / KEY_DEVIATION)
    draw.fill_normal(weights, lambda noise: noise / shape.num_heads if narrow else noise)

    if "needles" in checks:
        tokens = torch.arange(shape.batch * shape.next_n).view(shape.batch, -1, 1)
        weights.mul_(torch.arange(shape.num_heads) == (-1 - tokens) % shape.num_heads)
    if "large_values" in checks:
        weights.abs_()
    if "mixed_scales" in checks and not narrow:
        k_scale.mul_(draw.powers_of_two(20, shape.block_size))
        weights.mul_(draw.powers_of_two(4, *weights.shape))
    if "zero_channel" in checks:
        bits(k_cache)[..., shape.head_dim // 2] = 0
        k_scale[::3, shape.block_size // 2] = 0
        weights[..., shape.num_heads // 2] = 0


def padding(shape: PagedMqaLogits, tensors: Tensors) -> Tensors:
    return dict.fromkeys(("k_cache", "k_scale"), unused_slots(shape, tensors))


INPUTS = Inputs(probes, fill, mirrored=("q", "k_cache", "weights"), padding=padding)
