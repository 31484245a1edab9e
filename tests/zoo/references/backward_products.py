"""Products and attention whose forward pass is right, each with a backward pass of its own."""

import torch

from tests.zoo.references.attention import causal_attention
from tests.zoo.references.backward import in_float32
from tests.zoo.references.parts import through
from tests.zoo.references.products import linear
from tests.zoo.references.registry import built_in, right, wrong
from tests.zoo.registry import fresh_memory

GEMM = built_in("gemm", m=150, n=72, k=96)
GROUPS = built_in("grouped_gemm", m=40, n=24, k=32, num_groups=3, group_sizes=[25, 0, 15])
ATTENTION = built_in("attention", batch=1, num_heads=4, num_kv_heads=2, head_dim=32, q_len=100, kv_len=100, causal=True)
BLIND_ROWS = {"q_len": 40, "kv_len": 24}


def _gemm(a, b, of_b):
    return in_float32(
        lambda a, b: (a.float() @ b.float()).to(a.dtype), lambda grad, out, a, b: (grad @ b.T, of_b(a, grad)), a, b
    )


def _by_blocks(a, grad, rows):
    return [left.T @ own for left, own in zip(a.split(rows), grad.split(rows), strict=True)]


@right(GEMM, grad=True)
@right(GEMM, grad=True, dtype="float16")
@right(GEMM, grad=True, dtype="float32")
def split_over_rows(a, b):
    return _gemm(a, b, lambda wide, grad: sum(through(part, a.dtype) for part in _by_blocks(wide, grad, 32)))


@wrong(GEMM, grad=True)
def last_block_of_rows_dropped(a, b):
    return _gemm(a, b, lambda a, grad: sum(_by_blocks(a, grad, 16)[:-1]))


@wrong(GEMM, grad=True, m=2048, n=16, k=16)
def grad_b_accumulated_in_half(a, b):
    return _gemm(a, b, lambda wide, grad: sum(part.to(a.dtype) for part in _by_blocks(wide, grad, 4)))


def _groups(a, b, group_sizes, empty):
    def forward(a, b):
        return torch.cat([rows.float() @ own.float() for rows, own in zip(a.split(sizes), b, strict=True)]).to(a.dtype)

    def backward(grad, out, a, b):
        groups = list(zip(a.split(sizes), b, grad.split(sizes), strict=True))
        of_b = [rows.T @ own if len(rows) else empty(matrix) for rows, matrix, own in groups]
        return torch.cat([own @ matrix.T for _, matrix, own in groups]), torch.stack(of_b)

    sizes = group_sizes.tolist()
    return in_float32(forward, backward, a, b)


@right(GROUPS, grad=True)
def empty_group_gets_zeros(a, b, group_sizes):
    return _groups(a, b, group_sizes, torch.zeros_like)


@wrong(GROUPS, grad=True)
def empty_group_is_never_written(a, b, group_sizes):
    return _groups(a, b, group_sizes, lambda matrix: fresh_memory(*matrix.shape))


def _linear(x, weight, bias, of_bias):
    return in_float32(
        linear, lambda grad, out, x, weight, bias: (grad @ weight, grad.T @ x, of_bias(grad)), x, weight, bias
    )


@right(linear, grad=True)
def linear_backward(x, weight, bias):
    return _linear(x, weight, bias, lambda grad: grad.sum(0))


@wrong(linear, grad=True)
def grad_bias_is_a_mean(x, weight, bias):
    return _linear(x, weight, bias, lambda grad: grad.mean(0))


def _flash(q, k, v, scale, bias=None, fault=None, tile=32):
    """Flash attention's own algorithm: the weights come again from the LSE, and row sums from the rounded output."""
    dtype, group, saved = q.dtype, q.shape[1] // k.shape[1], {}
    behind = torch.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None] - torch.arange(k.shape[2])

    def scores_of(q, k, bias, hidden):
        scores = q.float() @ k.float().repeat_interleave(group, 1).mT * scale + sum(bias)
        return scores.masked_fill(hidden, -torch.inf)

    def forward(q, k, v, *bias):
        scores = scores_of(q, k, bias, behind < 0)
        top = scores.amax(-1, keepdim=True).nan_to_num(neginf=0)
        weights = (scores - top).exp()
        total = weights.sum(-1, keepdim=True)
        saved["lse"] = top + total.log()
        return (through(weights, dtype) @ v.float().repeat_interleave(group, 1) / total.clamp(min=1)).to(dtype)

    def backward(grad, out, q, k, v, *bias):
        lse = saved["lse"] if fault == "blind_rows" else saved["lse"].nan_to_num(neginf=torch.inf)
        lse = through(lse, dtype) if fault == "half_lse" else lse
        weights = (scores_of(q, k, bias, behind < (fault == "diagonal")) - lse).exp()
        k, v = (each.repeat_interleave(group, 1) for each in (k, v))
        slopes = weights * (grad @ v.mT - (grad * out).sum(-1, keepdim=True) * (fault != "no_row_sums"))
        weights, slopes = through(weights, dtype), through(slopes, dtype)
        of_q = sum(part @ keys for part, keys in zip(slopes.split(tile, -1), k.split(tile, -2), strict=True))
        if fault == "padded_keys":  # the keys that fill the last tile are zero, and so score zero
            of_q = of_q + (-lse).exp() * 0
        if fault == "last_row":
            weights[..., -1, :] = 0
        by_head = [
            through(each, dtype).unflatten(1, (-1, group)) for each in (slopes.mT @ q * scale, weights.mT @ grad)
        ]
        of_k, of_v = (each[:, :, -1] if fault == "last_head" else each.sum(2) for each in by_head)
        of_bias = [slopes + 1e-6 * (fault == "masked_bias") * (behind < 0)] if bias else []
        return of_q * scale, of_k * (1.04 if fault == "k_scale" else 1), of_v, *of_bias

    return in_float32(forward, backward, q, k, v, *([] if bias is None else [bias]))


@right(ATTENTION, grad=True)
@right(ATTENTION, grad=True, dtype="float16", bias=True)
@right(ATTENTION, grad=True, dtype="float32", **BLIND_ROWS)
def flash_backward(q, k, v, scale, causal, bias):
    return _flash(q, k, v, scale, bias)


@right(ATTENTION, grad=True)
@right(ATTENTION, grad=True, dtype="float16")
def autograd_with_half_weights(q, k, v, scale, causal):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = (q * scale).float() @ k.float().mT
    weights = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf).softmax(-1)
    return (weights.to(q.dtype).float() @ v.float()).to(q.dtype)


def _faulty(fault, **changes):
    def kernel(q, k, v, scale, causal, bias):
        return _flash(q, k, v, scale, bias, fault)

    kernel.__name__ = f"attention_{fault}"
    globals()[kernel.__name__] = wrong(ATTENTION, grad=True, **changes)(kernel)


for _fault in ("diagonal", "k_scale", "last_head", "last_row", "no_row_sums", "padded_keys", "half_lse"):
    _faulty(_fault)
_faulty("blind_rows", **BLIND_ROWS)
_faulty("masked_bias", bias=True)


def _flash_as_the_reference(q, k, v, fault=None):
    return _flash(q[None], k[None], v[None], q.shape[-1] ** -0.5, fault=fault)[0]


@right(causal_attention, grad=True)
@right(causal_attention, grad=True, dtype="float32")
def flash_under_a_plain_reference(q, k, v):
    return _flash_as_the_reference(q, k, v)


@wrong(causal_attention, grad=True)
def diagonal_masked_in_backward(q, k, v):
    return _flash_as_the_reference(q, k, v, "diagonal")


@wrong(causal_attention, grad=True)
def grad_k_slightly_scaled(q, k, v):
    return _flash_as_the_reference(q, k, v, "k_scale")
