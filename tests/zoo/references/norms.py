import torch
import torch.nn.functional as F

from tests.zoo.references.parts import serial_sum, through, tiled_sum
from tests.zoo.references.registry import case, right, wrong

ROWS = {"rows": 24, "width": 1000, "eps": 1e-6}
X, VECTOR = ["rows", "width"], ["width"]


@case({"x": X, "weight": VECTOR}, **ROWS)
def rms_norm(x, weight, eps):
    hidden = x.float()
    hidden = hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + eps)
    return weight * hidden.to(x.dtype)


def _scaled(x, weight, squares):
    return (x.float() * squares.rsqrt() * weight.float()).to(x.dtype)


def _mean_square(x):
    return x.float().square().mean(-1, keepdim=True)


@right(rms_norm)
@right(rms_norm, dtype="float16")
@right(rms_norm, precision=["as_written"])
def rounded_once(x, weight, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


@right(rms_norm)
def rounded_at_each_step(x, weight, eps):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * weight


@right(rms_norm, dtype="float32")
def serial_squares(x, weight, eps):
    return x * weight / (serial_sum(x * x) / x.shape[-1] + eps).sqrt()


@right(rms_norm, precision=["half_accumulate"])
@wrong(rms_norm)
def half_running_squares(x, weight, eps):
    return _scaled(x, weight, tiled_sum(x.float().square(), 2, x.dtype) / x.shape[-1] + eps)


@wrong(rms_norm)
def eps_outside_the_root(x, weight, eps):
    return (x.float() / (_mean_square(x).sqrt() + eps) * weight).to(x.dtype)


@wrong(rms_norm)
def fixed_eps(x, weight):
    return _scaled(x, weight, _mean_square(x) + 1e-5)


@wrong(rms_norm)
def last_column_not_summed(x, weight, eps):
    return _scaled(x, weight, x[:, :-1].float().square().sum(-1, keepdim=True) / x.shape[-1] + eps)


@wrong(rms_norm)
@wrong(rms_norm, precision=["fp8"])
def mean_over_the_padded_width(x, weight, eps):
    return _scaled(x, weight, _mean_square(x) * x.shape[-1] / 1024 + eps)


@wrong(rms_norm, dtype="float16")
def squares_overflow(x, weight, eps):
    return _scaled(x, weight, (x * x).float().mean(-1, keepdim=True) + eps)


@wrong(rms_norm, dtype="float32")
def coarse_rsqrt(x, weight, eps):
    return x * through((_mean_square(x) + eps).rsqrt(), torch.float16) * weight


@case({"x": X, "residual": X, "weight": VECTOR}, updates=["x", "residual"], **ROWS)
def add_rms_norm(x, residual, weight, eps):
    assert x.dtype == residual.dtype == weight.dtype
    total = x.float() + residual.float()
    residual.copy_(total)
    x.copy_(total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * weight)


@right(add_rms_norm)
def normalises_the_rounded_sum(x, residual, weight, eps):
    residual += x
    x.copy_(rms_norm(residual, weight, eps))


@right(add_rms_norm, dtype="float16")
def row_by_row(x, residual, weight, eps):
    for row, other in zip(x, residual, strict=True):
        total = row.float() + other
        other.copy_(total)
        row.copy_(total / (tiled_sum(total * total, 128) / len(row) + eps).sqrt() * weight)


@wrong(add_rms_norm)
def residual_not_written(x, residual, weight, eps):
    x.copy_(rms_norm(x + residual, weight, eps))


@wrong(add_rms_norm)
def residual_tail_not_written(x, residual, weight, eps):
    total = x + residual
    residual[:, :-8] = total[:, :-8]
    x.copy_(rms_norm(total, weight, eps))


@wrong(add_rms_norm)
def statistics_before_the_add(x, residual, weight, eps):
    squares = _mean_square(x) + _mean_square(residual)
    residual += x
    x.copy_(_scaled(residual, weight, squares + eps))


@case({"x": X, "weight": VECTOR, "bias": VECTOR}, **ROWS | {"eps": 1e-5})
def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def _normalised(x, weight, bias, mean, variance):
    return ((x.float() - mean) * variance.rsqrt() * weight + bias).to(x.dtype)


@right(layer_norm)
@right(layer_norm, dtype="float32")
def two_passes(x, weight, bias, eps):
    mean = serial_sum(x) / x.shape[-1]
    return _normalised(x, weight, bias, mean, serial_sum((x.float() - mean).square()) / x.shape[-1] + eps)


@right(layer_norm, dtype="float32")
@right(layer_norm, dtype="float16")
def welford(x, weight, bias, eps):
    count, mean, squares = 0, 0, 0
    for part in x.float().split(50, -1):
        own, size = part.mean(-1, keepdim=True), part.shape[-1]
        delta, count = own - mean, count + size
        squares += (part - own).square().sum(-1, keepdim=True) + delta**2 * (count - size) * size / count
        mean += delta * size / count
    return _normalised(x, weight, bias, mean, squares / count + eps)


@right(layer_norm, dtype="float32")
def one_multiply_add(x, weight, bias, eps):
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    factor = (variance + eps).rsqrt() * weight
    return x * factor + (bias - mean * factor)


@wrong(layer_norm, dtype="float32")
def variance_from_raw_squares(x, weight, bias, eps):
    mean = x.mean(-1, keepdim=True)
    return _normalised(x, weight, bias, mean, _mean_square(x) - mean**2 + eps)


@wrong(layer_norm, dtype="float32")
@wrong(layer_norm, width=40)
def unbiased_variance(x, weight, bias, eps):
    variance, mean = torch.var_mean(x.float(), -1, keepdim=True)
    return _normalised(x, weight, bias, mean, variance + eps)


@wrong(layer_norm)
def padding_counted_in_the_variance(x, weight, bias, eps):
    mean = x.float().mean(-1, keepdim=True)
    squares = (F.pad(x.float(), (0, 24)) - mean).square().sum(-1, keepdim=True)
    return _normalised(x, weight, bias, mean, squares / x.shape[-1] + eps)


@wrong(layer_norm)
def no_eps(x, weight, bias):
    variance, mean = torch.var_mean(x.float(), -1, correction=0, keepdim=True)
    return _normalised(x, weight, bias, mean, variance.clamp(min=1e-30))


@case({"x": X}, outputs=["out", "rstd"], **ROWS)
def norm_with_rstd(x, eps):
    rstd = torch.rsqrt(x.float().square().mean(-1) + eps)
    return (x * rstd[:, None]).to(x.dtype), rstd


@right(norm_with_rstd)
def rstd_from_a_vector_norm(x, eps):
    rstd = 1 / (torch.linalg.vector_norm(x.float(), dim=-1).square() / x.shape[-1] + eps).sqrt()
    return x * rstd.to(x.dtype)[:, None], rstd


@wrong(norm_with_rstd)
def rstd_through_half(x, eps):
    out, rstd = norm_with_rstd(x, eps)
    return out, through(rstd, x.dtype)


@wrong(norm_with_rstd)
def rstd_from_half_squares(x, eps):
    return norm_with_rstd(x, eps)[0], ((x * x).float().mean(-1) + eps).rsqrt()


@case({"x": ["batch", "channels", "length"], "weight": ["channels"]}, batch=3, channels=16, length=50, groups=4)
def group_norm(x, weight, groups):
    return F.silu(F.group_norm(x, groups, weight))


@right(group_norm)
def groups_as_rows(x, weight, groups):
    rows = x.float().view(len(x), groups, -1)
    return F.silu(F.layer_norm(rows, rows.shape[-1:]).view_as(x) * weight[:, None]).to(x.dtype)


@wrong(group_norm)
def groups_interleaved(x, weight, groups):
    order = torch.arange(x.shape[1]).view(-1, groups).T.flatten()
    return group_norm(x[:, order], weight[order], groups)[:, order.argsort()]
