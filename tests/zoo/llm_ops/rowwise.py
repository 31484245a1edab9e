import math

import torch
from torch.nn import functional

from tests.zoo.llm_ops.registry import right, wrong
from tests.zoo.references.parts import tiled_sum


@right("softmax")
def through_the_lse(x):
    return (x.float() - x.float().logsumexp(-1, keepdim=True)).exp().to(x.dtype)


@right("softmax")
def weights_rounded_first(x):
    weights = (x.float() - x.amax(-1, keepdim=True)).exp()
    return weights.to(x.dtype) * (1 / tiled_sum(weights, 64)).to(x.dtype)


@wrong("softmax")
def no_maximum(x):
    return (x.float().exp() / x.float().exp().sum(-1, keepdim=True)).to(x.dtype)


@wrong("softmax")
def tile_padded_with_zeros(x):
    return functional.pad(x.float(), (0, -x.shape[1] % 128)).softmax(-1)[:, : x.shape[1]].to(x.dtype)


@wrong("softmax", "minus infinity")
def masked_first_tile_gives_nan(x):
    tops = [part.amax(-1, keepdim=True) for part in x.float().split(64, -1)]
    return (x.float().softmax(-1) + (tops[0] - tops[0])).to(x.dtype)


def normed(x, eps, count=None):
    return x.float() * (tiled_sum(x.float().square(), 128) / (count or x.shape[-1]) + eps).rsqrt()


@right("rms_norm")
def rounded_once(x, weight, eps):
    return (normed(x, eps) * weight).to(x.dtype)


@right("rms_norm")
def rounded_twice(x, weight, eps):
    return normed(x, eps).to(x.dtype) * weight


@wrong("rms_norm", "case.one_plus_weight=true")
@right("rms_norm", one_plus_weight=True)
def as_gemma(x, weight, eps):
    return (normed(x, eps) * (1 + weight.float())).to(x.dtype)


@wrong("rms_norm")
def mean_over_the_padded_tile(x, weight, eps):
    return (normed(x, eps, 320) * weight).to(x.dtype)


@wrong("rms_norm", dtype="float16")
def squares_in_half(x, weight, eps):
    return (x.float() * ((x * x).float().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)


@right("add_rms_norm")
def norm_of_the_rounded_sum_in_place(x, residual, weight, eps):
    residual += x
    x.copy_(rounded_twice(residual, weight, eps))


@right("add_rms_norm")
def norm_of_the_wide_sum(x, residual, weight, eps):
    return rounded_once(x.float() + residual, weight, eps).to(x.dtype), x + residual


@wrong("add_rms_norm", "residual at")
def residual_not_stored(x, residual, weight, eps):
    x.copy_(rounded_once(x + residual, weight, eps))


@wrong("add_rms_norm")
def statistics_without_the_residual(x, residual, weight, eps):
    return ((x + residual) * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(
        x.dtype
    ), x + residual


@wrong("add_rms_norm", "small_values")
def eps_left_at_its_default(x, residual, weight):
    return rounded_once(x + residual, weight, 1e-5), x + residual


@right("layer_norm")
@right("layer_norm", dtype="float32")
def two_passes(x, weight, bias, eps):
    return (normed(x.float() - tiled_sum(x, 64) / x.shape[1], eps) * weight + bias).to(x.dtype)


@right("layer_norm")
def rounded_before_the_weight(x, weight, bias, eps):
    return functional.layer_norm(x.float(), weight.shape, eps=eps).to(x.dtype) * weight + bias


@wrong("layer_norm", "thousand times", dtype="float32")
def variance_from_raw_squares(x, weight, bias, eps):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * (x.square().mean(-1, keepdim=True) - mean.square() + eps).rsqrt() * weight + bias


@wrong("layer_norm", width=32)
def unbiased_variance(x, weight, bias, eps):
    variance, mean = torch.var_mean(x.float(), -1, keepdim=True)
    return ((x - mean) * (variance + eps).rsqrt() * weight + bias).to(x.dtype)


@wrong("layer_norm")
def padding_enters_the_variance(x, weight, bias, eps):
    centred = functional.pad(x.float(), (0, -x.shape[1] % 512)) - x.float().mean(-1, keepdim=True)
    return (normed(centred, eps, x.shape[1])[:, : x.shape[1]] * weight + bias).to(x.dtype)


@right("gated_activation")
def activation_rounded_first(x):
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


@right("gated_activation")
def through_exp2(x):
    gate, up = x.float().chunk(2, -1)
    return (gate / (1 + (-gate * math.log2(math.e)).exp2()) * up).to(x.dtype)


@wrong("gated_activation", "case.gate=last")
@right("gated_activation", gate="last")
def up_first(x):
    return activation_rounded_first(x.roll(x.shape[1] // 2, -1))


@wrong("gated_activation", "case.activation=gelu_tanh", activation="gelu", dtype="float32")
def tanh_for_erf(x):
    gate, up = x.chunk(2, -1)
    return functional.gelu(gate, approximate="tanh") * up


@wrong("gated_activation")
def exp_of_the_gate_overflows(x):
    gate, up = x.float().chunk(2, -1)
    return (gate * gate.exp() / (1 + gate.exp()) * up).to(x.dtype)


def loss(logits, target, lse):
    return lse - logits.float().gather(1, target.clamp(min=0)[:, None])[:, 0]


@right("cross_entropy")
def in_two_chunks(logits, target, ignore_index):
    lse = torch.logaddexp(*(part.logsumexp(-1) for part in logits.float().tensor_split(2, -1)))
    return loss(logits, target, lse) * (target != ignore_index)


@right("cross_entropy")
def from_log_softmax(logits, target, ignore_index):
    return functional.nll_loss(logits.float().log_softmax(-1), target, ignore_index=ignore_index, reduction="none")


@wrong("cross_entropy", "ignore_index")
def ignored_targets_count(logits, target, ignore_index):
    return loss(logits, target, logits.float().logsumexp(-1))


@wrong("cross_entropy")
def lse_in_half(logits, target, ignore_index):
    return loss(logits, target, logits.logsumexp(-1)) * (target != ignore_index)


@wrong("cross_entropy")
def last_class_out_of_range(logits, target, ignore_index):
    return from_log_softmax(logits, target.clamp(max=logits.shape[1] - 2), ignore_index)


@right("top_k")
def lowest_index_wins(x, k):
    return [each[:, :k] for each in x.sort(descending=True, stable=True)]


@right("top_k")
def highest_index_wins(x, k):
    values, indices = lowest_index_wins(x.flip(-1), k)
    return values, x.shape[1] - 1 - indices


@wrong("top_k")
def equal_values_get_one_index(x, k):
    values = x.topk(k).values
    return values, (x[:, None] == values[..., None]).int().argmax(-1)


@wrong("top_k")
def negative_floats_ordered_as_integers(x, k):
    indices = x.view(torch.int16).topk(k).indices
    return x.gather(1, indices), indices


@wrong("top_k", dtype="float32")
def radix_bucket_not_refined(x, k):
    indices = x.half().float().nan_to_num().topk(k).indices
    return x.gather(1, indices), indices
