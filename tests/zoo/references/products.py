import torch
import torch.nn.functional as F

from tests.zoo.references.parts import through
from tests.zoo.references.registry import case, right, wrong
from tests.zoo.registry import tf32

SIZES = {"m": 24, "n": 40, "k": 520}
FP8 = torch.float8_e4m3fn


@case({"x": ["m", "k"], "weight": ["n", "k"], "bias": ["n"]}, **SIZES)
def linear(x, weight, bias):
    return F.linear(x, weight, bias)


def _partials(x, weight, tile):
    return [a.float() @ b.float().T for a, b in zip(x.split(tile, 1), weight.split(tile, 1), strict=True)]


@right(linear)
@right(linear, dtype="float32")
def split_k(x, weight, bias):
    return sum(reversed(_partials(x, weight, 64)), bias.float()).to(x.dtype)


@right(linear, dtype="float16")
def bias_after_rounding(x, weight, bias):
    return (x.float() @ weight.float().T).to(x.dtype) + bias


@right(linear, dtype="float32", precision=["tf32"])
@wrong(linear, dtype="float32")
def tf32_operands(x, weight, bias):
    return tf32(x) @ tf32(weight).T + bias


@right(linear, precision=["fp8"])
@wrong(linear)
def fp8_operands(x, weight, bias):
    scales = [each.float().abs().max().clamp(min=1e-30) / 448 for each in (x, weight)]
    a, b = (through(each.float() / scale, FP8) * scale for each, scale in zip((x, weight), scales, strict=True))
    return (a @ b.T + bias).to(x.dtype)


@wrong(linear, precision=["fp8"])
def fp8_with_a_wrong_scale(x, weight, bias):
    return fp8_operands(x, weight * (448 / 464), bias)


@right(linear, precision=["half_accumulate"])
@wrong(linear)
def half_accumulator(x, weight, bias):
    total = bias
    for part in _partials(x, weight, 4):
        total = (total + part).to(x.dtype)
    return total


@wrong(linear)
@wrong(linear, precision=["half_accumulate"])
def k_tail_dropped(x, weight, bias):
    return linear(x[:, :512], weight[:, :512], bias)


@wrong(linear)
def bias_in_each_split(x, weight, bias):
    return sum(part + bias for part in _partials(x, weight, 260)).to(x.dtype)


@case({"a": ["m", "k"], "b": ["k", "n"]}, **SIZES)
def float32_product(a, b):
    return a.float() @ b.float()


@right(float32_product)
def outer_products(a, b):
    return sum(_partials(a, b.T, 1))


@wrong(float32_product)
def result_through_half(a, b):
    return (a @ b).float()


@case(
    {
        "a": {"shape": ["m", "k"], "dtype": "float8_e4m3fn"},
        "b": {"shape": ["n", "k"], "dtype": "float8_e4m3fn"},
        "a_scale": {"shape": ["m", "k//128"], "dtype": "float32", "low": 0.5, "high": 2.0},
        "b_scale": {"shape": ["k//128"], "dtype": "float32", "low": 0.5, "high": 2.0},
    },
    **SIZES | {"k": 384},
)
def block_scaled_product(a, b, a_scale, b_scale):
    a, b = a.float() * a_scale.repeat_interleave(128, 1), b.float() * b_scale.repeat_interleave(128)
    return (a @ b.T).to(torch.bfloat16)


@right(block_scaled_product)
def scaled_partials(a, b, a_scale, b_scale):
    return (torch.stack(_partials(a, b, 128), -1) * (a_scale * b_scale)[:, None]).sum(-1).bfloat16()


@wrong(block_scaled_product)
def scales_read_column_major(a, b, a_scale, b_scale):
    return scaled_partials(a, b, a_scale.reshape(-1, len(a)).T, b_scale)


@wrong(block_scaled_product)
def operands_scaled_in_fp8(a, b, a_scale, b_scale):
    scaled = (a.float() * a_scale.repeat_interleave(128, 1)).clamp(-448, 448).to(FP8)
    return scaled_partials(scaled, b, torch.ones_like(a_scale), b_scale)


@case(
    {"x": ["batch", "channels", "length"], "weight": ["channels", "taps"], "bias": ["channels"]},
    batch=2,
    channels=12,
    length=90,
    taps=4,
)
def causal_conv(x, weight, bias):
    out = F.conv1d(x, weight[:, None], bias, padding=weight.shape[1] - 1, groups=len(weight))
    return F.silu(out[..., : x.shape[-1]])


def _taps(padded, weight, bias):
    return F.silu((padded.float().unfold(-1, weight.shape[1], 1) * weight[:, None]).sum(-1) + bias[:, None])


@right(causal_conv)
@right(causal_conv, dtype="float32")
def shifted_adds(x, weight, bias):
    return _taps(F.pad(x, (weight.shape[1] - 1, 0)), weight, bias).to(x.dtype)


@wrong(causal_conv)
def first_column_repeated(x, weight, bias):
    return _taps(F.pad(x, (weight.shape[1] - 1, 0), mode="replicate"), weight, bias).to(x.dtype)


@wrong(causal_conv)
def history_lost_between_tiles(x, weight, bias):
    return torch.cat([causal_conv(part, weight, bias) for part in x.split(64, -1)], -1)


@case({"x": ["m", "k"], "w1": ["n", "k"], "w2": ["k", "n"]}, m=16, k=48, n=96)
def mlp(x, w1, w2):
    return x + F.linear(F.gelu(F.linear(x, w1) / 7, approximate="tanh"), w2) / 10


@right(mlp)
def fused_mlp(x, w1, w2):
    return mlp(x.float(), w1.float(), w2.float()).to(x.dtype)


@wrong(mlp)
def silu_for_gelu(x, w1, w2):
    hidden = F.linear(x, w1) / 7
    return x + F.linear(F.silu(1.702 * hidden) / 1.702, w2) / 10


@wrong(mlp)
def hidden_values_through_fp8(x, w1, w2):
    hidden = F.gelu(F.linear(x, w1) / 7, approximate="tanh").clamp(max=448)
    return x + F.linear(hidden.to(FP8).to(x.dtype), w2) / 10
