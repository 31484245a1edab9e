"""References that are each spelt in several ways. The kernels are generated from the first."""

import inspect
import math

import torch
import torch.nn.functional as F

GROUPS = {}
ROWS, PAIR = {"x": [6, 96]}, {"x": [6, 96], "y": [6, 96]}
WEIGHTED, PRODUCT = {"x": [6, 96], "w": [96]}, {"a": [10, 96], "b": [96, 12]}
STEPS = {"k": [16, 8], "v": [16, 8], "g": {"shape": [16], "dtype": "float32", "low": -1, "high": 0}}
QKV = dict.fromkeys("qkv", (2, 40, 16))


def spelt(name, inputs, *spellings):
    """Each spelling gets its floats in float32. Its result is rounded to the dtype of the first input."""
    for number, spelling in enumerate(spellings):

        def reference(spelling=spelling, **tensors):
            wide = {key: each.float() if each.is_floating_point() else each for key, each in tensors.items()}
            results, dtype = spelling(**wide), next(iter(tensors.values())).dtype
            return (
                {key: each.to(dtype) for key, each in results.items()} if type(results) is dict else results.to(dtype)
            )

        reference.__signature__ = inspect.signature(spelling)
        globals()[f"{name}_{number}"] = reference
        sizes = {key: list(each) if type(each) is tuple else each for key, each in inputs.items()}
        GROUPS.setdefault(name, []).append({"reference": f"{__name__}:{name}_{number}", "inputs": sizes})


def added_up(terms):
    total = 0
    for term in terms:
        total = total + term
    return total


def softmax_by_steps(x):
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


def recurrence(k, v, g):
    state = torch.zeros(8, 8)
    for t in range(len(k)):
        state = state * g[t].exp() + k[t, :, None] * v[t]
    return state


def recurrence_in_place(k, v, g):
    state = torch.zeros(8, 8)
    for key, value, decay in zip(k, v, g.exp(), strict=True):
        state.mul_(decay).add_(torch.outer(key, value))
    return state


def running_total(x):
    totals = [x[:, 0]]
    for column in x.T[1:]:
        totals.append(totals[-1] + column)
    return torch.stack(totals, 1)


def centred(x):
    return x - x.mean(-1, keepdim=True)


spelt("row_sum", ROWS, lambda x: x.sum(-1), lambda x: added_up(x.T), lambda x: x @ torch.ones(96))
spelt("column_mean", {"x": [96, 6]}, lambda x: x.mean(0), lambda x: added_up(x) / len(x))
spelt("dot", PAIR, lambda x, y: (x * y).sum(-1), lambda x, y: torch.einsum("ij,ij->i", x, y))
spelt("matmul", PRODUCT, lambda a, b: a @ b, lambda a, b: (a[:, :, None] * b).sum(1))
spelt("outer_sum", PRODUCT, lambda a, b: a.mm(b), lambda a, b: added_up(map(torch.outer, a.T, b)))
spelt(
    "linear",
    {"x": [10, 96], "w": [12, 96], "b": [12]},
    lambda x, w, b: F.linear(x, w, b),
    lambda x, w, b: x @ w.T + b,
)
spelt("softmax", ROWS, softmax_by_steps, lambda x: x.softmax(-1), lambda x: (x - x.logsumexp(-1, True)).exp())
spelt("log_softmax", ROWS, lambda x: x.log_softmax(-1), lambda x: x - x.logsumexp(-1, keepdim=True))
spelt("sigmoid", ROWS, lambda x: x.sigmoid(), lambda x: 1 / (1 + torch.exp(-x)))
spelt("swiglu", PAIR, lambda x, y: F.silu(x) * y, lambda x, y: x * x.sigmoid() * y)
spelt("gelu", ROWS, lambda x: F.gelu(x), lambda x: x / 2 * (1 + torch.erf(x / math.sqrt(2))))
spelt("softplus", ROWS, lambda x: F.softplus(x), lambda x: x.relu() + (-x.abs()).exp().log1p())
spelt("clamp", ROWS, lambda x: x.clamp(-0.5, 2), lambda x: torch.where(x < -0.5, -0.5, x.minimum(torch.tensor(2.0))))
spelt(
    "rms_norm",
    WEIGHTED,
    lambda x, w: x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * w,
    lambda x, w: F.rms_norm(x, [96], w, 1e-5),
    lambda x, w: w * x / ((x * x).sum(-1, keepdim=True) / 96 + 1e-5).sqrt(),
)
spelt(
    "layer_norm",
    WEIGHTED,
    lambda x, w: F.layer_norm(x, [96], w),
    lambda x, w: centred(x) / (centred(x).square().mean(-1, keepdim=True) + 1e-5).sqrt() * w,
)
spelt("l2_norm", ROWS, lambda x: x.square().sum(-1).sqrt(), lambda x: x.norm(dim=-1))
spelt("variance", ROWS, lambda x: centred(x).square().mean(-1), lambda x: x.var(-1, correction=0))
spelt("cumsum", ROWS, lambda x: x.cumsum(-1), running_total)
spelt(
    "state",
    STEPS,
    recurrence,
    recurrence_in_place,
    lambda k, v, g: (k * (g.sum() - g.cumsum(0)).exp()[:, None]).T @ v,
)
spelt(
    "attention",
    QKV,
    lambda q, k, v: softmax_by_steps(q @ k.mT * 0.25) @ v,
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
)
spelt(
    "cross_entropy",
    ROWS | {"target": {"shape": [6], "dtype": "int64", "low": 0, "high": 96}},
    lambda x, target: F.cross_entropy(x, target, reduction="none"),
    lambda x, target: x.logsumexp(-1) - x[torch.arange(len(x)), target],
)
spelt("named", ROWS, lambda x: x.square().sum(-1).rsqrt(), lambda x: {"grad_norm": x.square().sum(-1).rsqrt()})
