"""Wrong kernels that plain inputs let pass, and right ones whose errors look wrong. No verdict may hang on the seed."""

import pytest
import torch
import torch.nn.functional as F

from tests.jobs import run_job
from tests.zoo.references.backward import WithBackward

HERE = __name__


def own(reference, dtype="bfloat16", **inputs):
    return {"reference": f"{HERE}:{reference.__name__}", "dtype": dtype, "inputs": inputs}


def job(case, kernel, fields=None, **keys):
    return run_job(case, fields, kernel=f"{HERE}:{kernel.__name__}", **keys)


def looped_sum(x):
    total = x.new_zeros(x.shape[1], dtype=torch.float32)
    for row in x:
        total = total + row
    return total.to(x.dtype)


def looped_sum_in_half(x):
    return sum(x)


def decayed_state(k, v, g):
    state = torch.zeros(k.shape[1], v.shape[1])
    for key, value, decay in zip(k.float(), v.float(), g.exp(), strict=True):
        state = decay * state + key[:, None] * value
    return state


def state_on_tensor_cores(k, v, g):
    later = g.flip(0).cumsum(0).flip(0) - g
    return (k * later.exp()[:, None]).to(k.dtype).float().T @ v.float()


def adam_step(p, m, v, step=2):
    return p - 0.01 / (1 - 0.9**step) * m / (v.sqrt() / (1 - 0.999**step) ** 0.5 + 1e-8)


def adam_with_float32_scalars(p, m, v):
    corrections = 1 - torch.tensor([0.9**2, 0.999**2])
    return p - 0.01 / corrections[0] * m / (v.sqrt() / corrections[1].sqrt() + 1e-8)


def adam_with_eps_under_the_root(p, m, v):
    return p - 0.01 / (1 - 0.9**2) * m * (v / (1 - 0.999**2) + 1e-8).rsqrt()


def swiglu_through_tanh(x):
    gate, up = x.float().chunk(2, -1)
    return (gate * (1 + (gate / 2).tanh()) / 2 * up).to(x.dtype)


def linear_gelu(x, w):
    return F.gelu(x.float() @ w.float().T).to(x.dtype)


def split_k_with_half_partials(x, w):
    parts = [(a @ b.T).to(x.dtype) for a, b in zip(x.float().chunk(4, 1), w.float().chunk(4, 1), strict=True)]
    return F.gelu(torch.stack(parts).float().sum(0)).to(x.dtype)


def maximum_without_the_tail(x):
    top = x[:, : max(1, x.shape[1] // 32 * 32)].float().amax(-1, keepdim=True).clamp(min=-1e30)
    return F.normalize((x - top).exp(), 1, eps=0).to(x.dtype)


def scale_off_by_one_percent(q, k, v, scale, causal):
    mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(k.shape[2] - q.shape[2]) if causal else None
    wide = (each.float() for each in (q, k, v))
    return F.scaled_dot_product_attention(*wide, mask, scale=1.01 * scale, enable_gqa=True).to(q.dtype)


def norm_that_divides_by_its_weight(x, weight, eps):
    def backward(grad, out, x, weight):
        unit, weighted = out.float() / weight.float(), grad.float() * weight.float()
        rstd = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
        return rstd * (weighted - unit * (weighted * unit).mean(-1, keepdim=True)), (grad * unit).sum(0)

    def forward(x, weight):
        return F.rms_norm(x.float(), weight.shape, weight.float(), eps).to(x.dtype)

    return WithBackward.apply(forward, backward, x, weight)


def loss_without_ignore_index(logits, target):
    return -logits.float().log_softmax(-1).gather(1, target.long()[:, None]).flatten()


def loss_from_rounded_probabilities(logits, target):
    def backward(grad, out, logits):
        rounded = logits.float().softmax(-1).to(logits.dtype).float()
        return ((rounded - F.one_hot(target.long(), logits.shape[1])) * grad[:, None],)

    return WithBackward.apply(lambda logits: loss_without_ignore_index(logits, target), backward, logits)


def keys_to_the_tensors_end(q, k, v, cu_seqlens_q, cu_seqlens_k, scale):
    """For one sequence. The keys after it get no weight, but their values are multiplied all the same."""
    keys, values = (each.float().repeat_interleave(q.shape[1] // k.shape[1], 1).transpose(0, 1) for each in (k, v))
    scores = (q.float().transpose(0, 1) @ keys.mT * scale).masked_fill(torch.arange(len(k)) >= cu_seqlens_k[-1], -1e38)
    return (scores.softmax(-1) @ values).transpose(0, 1).to(q.dtype)


def fp8_weights(q, k, v, scale, lag):
    """It scales the weights by 256 for FP8, and rescales only once the maximum has grown by `lag` powers of two."""
    keys, values = (each.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    top, total, out = torch.tensor(-torch.inf), 0, 0
    for scores, tile in zip((q.float() @ keys.mT * scale).split(32, -1), values.split(32, -2), strict=True):
        new = scores.amax(-1, keepdim=True)
        new = new.where(new > top + lag * 0.693, top)
        weights, kept, top = (scores - new).exp(), (top - new).exp(), new
        rounded = (256 * weights).clamp(max=448).to(torch.float8_e4m3fn).float() / 256
        total, out = total * kept + weights.sum(-1, keepdim=True), out * kept + rounded @ tile
    return (out / total).to(q.dtype)


def fp8_weights_that_fit(q, k, v, scale):
    return fp8_weights(q, k, v, scale, 0)


def fp8_weights_that_clip(q, k, v, scale):
    return fp8_weights(q, k, v, scale, 4)


STATE = own(decayed_state, k=[20, 16], v=[20, 16], g={"shape": [20], "dtype": "float32", "low": -1, "high": 0})
ADAM = own(adam_step, "float32", p=[500], m=[500], v={"shape": [500], "low": 0})
FP8 = {"causal": False}, {"precision": "fp8"}
# The case, the kernel, the case's fields, the job's keys, and words of the diagnosis, or None for a right kernel.
VERDICTS = [
    (own(looped_sum, x=[80, 48]), looped_sum_in_half, {}, {}, "precision=half_accumulate"),
    (STATE, state_on_tensor_cores, {}, {}, None),
    (ADAM, adam_with_float32_scalars, {}, {}, None),
    (ADAM, adam_with_eps_under_the_root, {}, {}, "Failed"),
    ("gated_activation", swiglu_through_tanh, {}, {}, None),
    (own(linear_gelu, x=[96, 256], w=[96, 256]), split_k_with_half_partials, {}, {}, None),
    ("softmax", maximum_without_the_tail, {}, {}, "is nan"),
    ("attention", scale_off_by_one_percent, {"causal": True, "head_dim": 80}, {}, "the scale is 1.01 of"),
    ("rms_norm", norm_that_divides_by_its_weight, {}, {"grad": True}, "Failed"),
    ("cross_entropy", loss_from_rounded_probabilities, {}, {"grad": True}, "nearly certain"),
    ("cross_entropy", loss_without_ignore_index, {}, {}, None),
    ("varlen_attention", keys_to_the_tensors_end, {"batch": 1, "causal": False}, {}, "tolerate=edge"),
    ("attention", fp8_weights_that_fit, *FP8, None),
    ("attention", fp8_weights_that_clip, *FP8, "Failed"),
]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
@pytest.mark.parametrize(
    ("case", "kernel", "fields", "keys", "words"), VERDICTS, ids=[each[1].__name__ for each in VERDICTS]
)
def test_the_verdict_is_right(case, kernel, fields, keys, words, seed):
    record = job(case, kernel, fields, seed=seed, **keys)
    assert record["status"] == ("fail" if words else "pass"), record["reason"]
    assert words is None or words in record["reason"]


def norm(x, eps=1e-6):
    squares = x.float().square().mean(-1, keepdim=True)
    return (x * (squares + eps).rsqrt()).to(x.dtype)


def norm_with_a_larger_eps(x):
    return norm(x, 1e-5)


def test_a_diagnosis_names_the_constant_and_its_line():
    reason = job(own(norm, x=[8, 200]), norm_with_a_larger_eps)["reason"]
    assert f"as if `eps` on line {norm.__code__.co_firstlineno + 2} were 10 times larger" in reason


@pytest.mark.parametrize(
    ("case", "precision", "why"),
    [
        (own(norm, x=[8, 200]), "fp8", "the reference has no matmul or other sum of products"),
        (own(norm, "float32", x=[8, 200]), "as_written", "no result is in half precision"),
        ("gemm", "tf32", "it applies only to a float32 case"),
        ("gemm", "int8_qk", "this op's budget has no term for it"),
        (STATE, "fp8", None),
    ],
)
def test_a_precision_that_changes_nothing_says_so(case, precision, why):
    warnings = run_job(case, precision=precision)["warnings"]
    assert warnings == ([f"precision={precision} changes nothing: {why}."] if why else [])


def whole_tensors_only(q, k, v, cu_seqlens_q, cu_seqlens_k, scale):
    assert cu_seqlens_k[-1] == len(k), "no padding"
    return keys_to_the_tensors_end(q, k, v, cu_seqlens_q, cu_seqlens_k, scale)


def test_a_kernel_may_refuse_a_padded_batch_aloud():
    record = job("varlen_attention", whole_tensors_only, {"batch": 1, "causal": False})
    assert record["status"] == "pass" and "the kernel raises AssertionError: no padding" in str(record["warnings"])
