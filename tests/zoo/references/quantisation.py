import torch

from tests.zoo.references.parts import through
from tests.zoo.references.registry import case, right, wrong

FP8 = torch.float8_e4m3fn
X = {"x": ["rows", "width"]}
SIZES = {"rows": 24, "width": 256}


def _largest(x):
    return x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10)


@case(X, outputs=["codes", "scale"], **SIZES)
def int8_per_token(x):
    scale = _largest(x) / 127
    return (x.float() / scale).round().clamp(-128, 127).to(torch.int8), scale


@right(int8_per_token)
@right(int8_per_token, dtype="float32")
def int8_by_reciprocal(x):
    return (x.float() * (127 / _largest(x))).round().to(torch.int8), _largest(x) * (1 / 127)


@right(int8_per_token)
def ties_away_from_zero(x):
    scaled = x.float() / (_largest(x) / 127)
    return (scaled + 0.5 * scaled.sign()).to(torch.int8), _largest(x) / 127


@wrong(int8_per_token)
def codes_truncated(x):
    return (x.float() / (_largest(x) / 127)).to(torch.int8), _largest(x) / 127


@wrong(int8_per_token)
def quotient_through_half(x):
    scale = _largest(x) / 127
    return through(x.float() / scale, torch.float16).round().to(torch.int8), scale


@wrong(int8_per_token)
def maximum_without_abs(x):
    scale = x.float().amax(-1, keepdim=True).clamp(min=1e-10) / 127
    return (x.float() / scale).round().clamp(-128, 127).to(torch.int8), scale


@wrong(int8_per_token)
def zero_row_has_zero_scale(x):
    return int8_per_token(x)[0], x.float().abs().amax(-1, keepdim=True) / 127


@case(X, group=64, outputs=["codes", "scale"], **SIZES)
def fp8_per_group(x, group):
    groups, largest = x.view(len(x), -1, group), torch.finfo(FP8).max
    scale = _largest(groups) / largest
    return (groups / scale).clamp(-largest, largest).to(FP8).view(x.shape), scale[..., 0]


def _fp8(x, group, scale_of=lambda largest: largest / 448, before_cast=lambda values: values):
    groups = x.float().view(len(x), -1, group)
    scale = scale_of(_largest(groups))
    return before_cast(groups * (1 / scale)).clamp(-448, 448).to(FP8).view(x.shape), scale[..., 0]


@right(fp8_per_group)
@right(fp8_per_group, dtype="float16")
def fp8_by_reciprocal(x, group):
    return _fp8(x, group)


@wrong(fp8_per_group)
def range_of_another_format(x, group):
    return _fp8(x, group, scale_of=lambda largest: largest / 240)


@wrong(fp8_per_group)
def rounded_twice(x, group):
    return _fp8(x, group, before_cast=lambda values: through(values, torch.bfloat16))


@wrong(fp8_per_group)
def subnormal_codes_flushed(x, group):
    return _fp8(x, group, before_cast=lambda values: values * (values.abs() >= 2**-6))


@wrong(fp8_per_group)
def scale_through_half(x, group):
    return _fp8(x, group, scale_of=lambda largest: through(largest / 448, torch.bfloat16))


@case(X, **SIZES)
def power_of_two_scale(x):
    bits = (_largest(x) / 448).view(torch.int32)
    return ((bits >> 23) + ((bits & 0x7FFFFF) != 0)).to(torch.uint8)


@right(power_of_two_scale)
def exponent_by_frexp(x):
    mantissa, exponent = torch.frexp(_largest(x) * (1 / 448))
    return (exponent + 127 - (mantissa == 0.5).int()).to(torch.uint8)


@wrong(power_of_two_scale)
def exponent_rounded_to_nearest(x):
    return ((_largest(x) / 448).log2().round() + 127).to(torch.uint8)


@case(X, dtype="float32", **SIZES)
def fake_quantise(x):
    scale = max(x.abs().max().item(), 1e-10) / 7
    return torch.round(x / scale) * scale


@right(fake_quantise)
def fake_quantise_on_the_device(x):
    largest = x.abs().max().clamp(min=1e-10)
    return (x * (7 / largest) + 0.5).floor() * largest / 7


@wrong(fake_quantise)
def scale_of_each_half(x):
    return torch.cat([fake_quantise(part) for part in x.chunk(2)])


@case(
    {
        "x": ["m", "k"],
        "packed": {"shape": ["k//2", "n"], "dtype": "uint8", "low": 0, "high": 256},
        "scales": {"shape": ["k//32", "n"], "low": 0.01, "high": 0.1},
    },
    m=12,
    n=40,
    k=128,
)
def int4_product(x, packed, scales):
    return x @ ((_nibbles(packed) - 8).to(x.dtype) * scales.repeat_interleave(32, 0))


def _nibbles(packed):
    return torch.stack([packed & 15, packed >> 4], 1).flatten(0, 1).int()


@right(int4_product)
def scaled_after_each_group(x, packed, scales):
    groups = zip(x.float().split(32, 1), (_nibbles(packed) - 8.0).split(32), scales, strict=True)
    return sum(part @ codes * scale for part, codes, scale in groups).to(x.dtype)


@wrong(int4_product)
def high_nibble_first(x, packed, scales):
    return int4_product(x, (packed >> 4) | (packed << 4), scales)


@wrong(int4_product)
def last_group_reuses_a_scale(x, packed, scales):
    return int4_product(x, packed, torch.cat([scales[:-1], scales[-2:-1]]))
