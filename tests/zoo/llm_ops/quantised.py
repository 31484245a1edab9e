import torch

from tests.zoo.llm_ops.registry import right, wrong

E4M3 = torch.float8_e4m3fn
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def amax_of(x, block=None):
    return x.float().view(len(x), -1, block or x.shape[1]).abs().amax(-1)


def spread(scale, width):
    return scale.float().repeat_interleave(width // scale.shape[1], 1)


@right("quantize")
@right("quantize", granularity="block")
def times_the_reciprocal(x, granularity, least_amax):
    amax = amax_of(x, 128 if granularity == "block" else None).clamp(min=least_amax)
    return (x * spread(448 / amax, x.shape[1])).clamp(-448, 448).to(E4M3), amax * (1 / 448)


@right("quantize", format="int8")
def halves_away_from_zero(x, least_amax):
    scale = amax_of(x).clamp(min=least_amax) / 127
    return ((x / scale).abs() + 0.5).floor().copysign(x.float()).to(torch.int8), scale


def nearest_fp4(values, swapped=False):
    codes = (values.abs()[..., None] - FP4[:8]).abs().argmin(-1) + 8 * values.signbit()
    low, high = codes[:, 0::2], codes[:, 1::2]
    return (high + 16 * low if swapped else low + 16 * high).to(torch.uint8)


@right("quantize", format="mxfp4")
def by_the_exponent(x, swapped=False):
    power = torch.where(amax_of(x, 32) > 0, amax_of(x, 32).frexp().exponent - 3, -127).clamp(min=-127)
    return nearest_fp4((x.double() / spread(2.0**power, x.shape[1])).clamp(-6, 6), swapped), (power + 127).to(
        torch.uint8
    )


@right("quantize", format="nvfp4")
def by_the_rounded_scale(x, global_scale, rounded=True):
    scale = (amax_of(x, 16) * (1 / 6) * global_scale).clamp(max=448)
    used = scale.to(E4M3).float() if rounded else scale
    return nearest_fp4((x * spread(torch.where(used > 0, global_scale / used, 0), x.shape[1])).clamp(-6, 6)), scale.to(
        E4M3
    )


@wrong("quantize", granularity="block")
def zero_block_gives_nan(x):
    amax = amax_of(x, 128)
    return (x * spread(448 / amax, x.shape[1])).clamp(-448, 448).to(E4M3), amax.clamp(min=1e-10) / 448


@wrong("quantize", "case.least_amax=0.0001")
def floor_as_deep_gemm(x):
    return times_the_reciprocal(x, "token", 1e-4)


@wrong("quantize", format="int8")
def truncates(x, least_amax):
    scale = amax_of(x).clamp(min=least_amax) / 127
    return (x / scale).to(torch.int8), scale


@wrong("quantize", format="mxfp4")
def high_half_first(x):
    return by_the_exponent(x, swapped=True)


@wrong("quantize", format="nvfp4")
def by_the_scale_before_its_rounding(x, global_scale):
    return by_the_rounded_scale(x, global_scale, rounded=False)


@right("scaled_gemm")
@right("scaled_gemm", format="int8", granularity="tensor")
def scaled_at_the_end(a, b, a_scale, b_scale, out_dtype):
    return (a.float() @ b.float().T * a_scale * b_scale.T).to(out_dtype)


@right("scaled_gemm", granularity="block")
def scaled_block_by_block(a, b, a_scale, b_scale, out_dtype):
    columns = b_scale.repeat_interleave(128, 0)[: len(b)]
    parts = zip(a.split(128, 1), b.split(128, 1), a_scale.split(1, 1), columns.split(1, 1), strict=True)
    return sum(scaled_at_the_end(*part, torch.float32) for part in parts).to(out_dtype)


def unpacked_fp4(packed, scale):
    values = FP4[torch.stack([packed % 16, packed // 16], -1).flatten(1).long()]
    return values * spread(scale, values.shape[1])


@right("scaled_gemm", format="nvfp4")
def dequantised_to_half(a, b, a_scale, b_scale, alpha, out_dtype):
    return (unpacked_fp4(a, a_scale).to(out_dtype) @ unpacked_fp4(b, b_scale).to(out_dtype).T * alpha).to(out_dtype)


@wrong("scaled_gemm", granularity="block")
def first_blocks_scale_for_all(a, b, a_scale, b_scale, out_dtype):
    return scaled_block_by_block(a, b, a_scale, b_scale[:1].expand_as(b_scale), out_dtype)


@wrong("scaled_gemm", bias=True)
def bias_before_the_scales(a, b, a_scale, b_scale, bias, out_dtype):
    return ((a.float() @ b.float().T + bias) * a_scale * b_scale.T).to(out_dtype)


@wrong("scaled_gemm", format="mxfp4")
def exponent_bias_of_128(a, b, a_scale, b_scale, out_dtype):
    return (unpacked_fp4(a, 2 ** (a_scale - 128.0)) @ unpacked_fp4(b, 2 ** (b_scale - 127.0)).T).to(out_dtype)


def nibbles(words, order=range(8)):
    return torch.stack([(words >> 4 * place) % 16 for place in order], -1).flatten(1)


def awq_weights(qweight, scales, qzeros, order=(0, 4, 1, 5, 2, 6, 3, 7)):
    group = len(qweight) // len(scales)
    return (nibbles(qweight, order) - nibbles(qzeros, order).repeat_interleave(group, 0)), scales.repeat_interleave(
        group, 0
    )


@right("w4a16_gemm")
def weights_rounded_to_half(x, qweight, scales, qzeros):
    steps, sizes = awq_weights(qweight, scales, qzeros)
    return (x.float() @ (steps * sizes).float()).to(x.dtype)


@right("w4a16_gemm", packing="gptq")
@wrong("w4a16_gemm", "case.packing=gptq", packing="gptq_v1")
def scaled_after_each_group(x, qweight, scales, qzeros):
    parts = zip(
        x.float().chunk(len(scales), 1), nibbles(qweight.T).T.chunk(len(scales)), nibbles(qzeros), scales, strict=True
    )
    return sum(rows @ (q - zero).float() * scale for rows, q, zero, scale in parts).to(x.dtype)


@wrong("w4a16_gemm", "case.packing=columns")
def awq_order_not_undone(x, qweight, scales, qzeros):
    steps, sizes = awq_weights(qweight, scales, qzeros, range(8))
    return (x.float() @ (steps * sizes.float())).to(x.dtype)


@wrong("w4a16_gemm")
def top_nibble_keeps_its_sign(x, qweight, scales, qzeros):
    steps, sizes = awq_weights(qweight, scales, qzeros)
    steps[:, 7::8] -= 16 * (qweight < 0)
    return (x.float() @ (steps * sizes.float())).to(x.dtype)


def fp4_weights(qweight, scales, halves=(0, 4)):
    values = FP4[torch.stack([qweight >> shift & 15 for shift in halves], -1).flatten(1).long()]
    sizes = 2.0 ** (scales.float() - 127) if scales.dtype == torch.uint8 else scales.float()
    return values * spread(sizes, values.shape[1])


@right("w4a16_gemm", packing="mxfp4")
@right("w4a16_gemm", packing="nvfp4")
def fp4_weights_rounded_to_half(x, qweight, scales, alpha=None):
    out = x.float() @ fp4_weights(qweight, scales).to(x.dtype).float().T
    return (out if alpha is None else out * alpha).to(x.dtype)


@wrong("w4a16_gemm", packing="mxfp4")
def high_half_of_a_byte_first(x, qweight, scales):
    return (x.float() @ fp4_weights(qweight, scales, (4, 0)).T).to(x.dtype)
