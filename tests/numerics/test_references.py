"""References as people write them. Each must pass as its own kernel, and fail when it is 10% off."""

import math

import numpy
import pytest
import torch
import torch.nn.functional as F

from runner.numerics.derived import Derived
from tests.numerics.checking import arithmetic_of, as_written, copies, fault, wrapped

with torch.random.fork_rng():
    torch.manual_seed(0)
    LAYER = torch.nn.Sequential(torch.nn.Linear(32, 16), torch.nn.BatchNorm1d(16), torch.nn.Dropout()).eval()
    RECURRENT = torch.nn.GRU(32, 8)
    TABLE = torch.randn(32)
_cache = {}


def reads_the_dtype(x):
    assert x.dtype != torch.float64 and (x * 2).dtype == x.dtype and x.element_size() <= 4
    assert isinstance(x, torch.Tensor) and x.float().sum().dtype == torch.float32
    return x / (x.abs() + torch.finfo(x.dtype).eps)


def default_eps(x):
    return F.rms_norm(x * 2**-12, (32,))


def python_numbers(x):
    rows = [math.fsum(row) for row in x.tolist()]
    return x * torch.tensor(rows, dtype=x.dtype)[:, None] / x.abs().max().item() * float(x[0, 0]) + torch.tensor(
        [x[1, 1]]
    )


def asserts_on_values(x):
    weights = x.float().softmax(-1)
    assert torch.allclose(weights.sum(-1), torch.ones(len(x))) and abs(weights[0].sum().item() - 1) < 1e-6
    assert f"{weights[0, 0]:.2f}" and repr(weights)
    return weights.to(x.dtype)


def in_place(x):
    y = x.clone().mul_(3).add_(x, alpha=2).clamp_(-4, 4)
    y[:, ::2].sigmoid_()
    y[y < 0] *= 0.3
    return y.t_().unsqueeze_(0).squeeze_(0).t_()[1:].masked_fill_(x[1:] > 1, 0.1)


def out_arguments(x):
    y, z = torch.empty_like(x), x.new_empty(0)
    torch.exp(x, out=y)
    torch.matmul(y, x.T, out=z)
    values, indices = x.new_empty(len(x)), torch.empty(len(x), dtype=torch.long)
    torch.max(x, 1, out=(values, indices))
    return z + values


def fills_its_own_tensors(x):
    out = torch.zeros(len(x), 2, dtype=x.dtype)
    for row in range(len(x)):
        out[row, 0], out[row, 1] = x[row].float().square().sum(), 0.1
    return out.index_put_((torch.tensor([0, 0, 3]),), x[:3, :2], accumulate=True)


def closes_over_weights(x):
    return LAYER(x.float() * TABLE).to(x.dtype)


def recurrent_layer(x):
    return RECURRENT(x.float())[0].to(x.dtype)


def keeps_a_table(x):
    table = _cache.setdefault(x.dtype, torch.linspace(0, 1, 32).cos().to(x.dtype))
    return x * table


def writes_through_a_bit_cast(x):
    y = x.float() * 3
    y.view(torch.int32).bitwise_and_(0x7FFFFFFF)
    return y.to(x.dtype)


def complex_numbers(x):
    pairs = torch.view_as_complex(x.float().reshape(len(x), -1, 2))
    return torch.view_as_real(pairs * torch.polar(torch.ones(16), torch.arange(16.0))).flatten(1).type_as(x)


def fourier(x):
    return torch.fft.irfft(torch.fft.rfft(x.float()) * torch.fft.rfft(TABLE).conj()).to(x.dtype)


def solves(x):
    return torch.linalg.solve(x.float() @ x.float().T + torch.eye(len(x)), x.float()).to(x.dtype)


def through_numpy(x):
    return torch.from_numpy(numpy.exp(x.float().numpy())).to(x.dtype)


def in_float64(x):
    terms = x.double().exp() * 1e60
    return (terms / terms.sum(-1, keepdim=True)).to(x.dtype)


def top_p(x):
    weights, order = x.float().softmax(-1).sort(descending=True)
    dropped = (weights.cumsum(-1) - weights > 0.8).scatter(1, order, weights.cumsum(-1) - weights > 0.8)
    return x.masked_fill(dropped, -torch.inf).float().softmax(-1)


def masked_attention(x):
    mask = torch.ones(len(x), len(x), dtype=torch.bool).tril()
    return F.scaled_dot_product_attention(*[x[None, None]] * 3, attn_mask=mask)


def convolves_and_pools(x):
    image = F.conv_transpose2d(F.conv2d(x[None, None], x[:3, :3].expand(2, 1, 3, 3)), x[:2, :2].expand(2, 1, 2, 2))
    return F.interpolate(F.avg_pool2d(F.max_pool2d(image, 2), 2), scale_factor=1.5, mode="bilinear")


def scaled_fp8_product(x):
    codes, one = x.to(torch.float8_e4m3fn), torch.tensor(0.5)
    return torch._scaled_mm(codes, codes.T, one, one, out_dtype=x.dtype)


def scatters(x):
    index = (torch.arange(32) % 5).expand(len(x), 32)
    return sum(x.new_zeros(len(x), 5).scatter_reduce(1, index, x, how) for how in ("sum", "amax", "mean"))


def remainders(x):
    return x % 0.75 + x.fmod(0.5) + x // 0.25 + x.kthvalue(3).values[:, None] + x.median()


@torch.inference_mode()
def in_inference_mode(x):
    return F.linear(x.float().reshape(-1, 16), x[:4, :16].float()).softmax(-1).to(x.dtype)


def under_autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        return x.float() @ x.float().T


def several_dtypes(x):
    return {"out": x.tanh(), "lse": x.float().logsumexp(-1), "positive": x > 0, "best": x.argmax(), "n": (x > 1).sum(1)}


REFERENCES = [each for name, each in list(vars().items()) if getattr(each, "__module__", "") == __name__]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("reference", REFERENCES, ids=lambda reference: reference.__name__)
def test_a_reference_passes_its_own_budget_and_a_scaled_one_fails(reference, dtype):
    tensors = {"x": torch.randn(16, 32, generator=torch.Generator().manual_seed(1)).to(dtype)}
    before = copies(tensors)
    derived, results = (
        Derived(wrapped(reference), tensors, arithmetic_of(dtype), 0),
        as_written(wrapped(reference), tensors),
    )
    assert fault(derived, results, tensors) is None
    assert derived.expected["out"].informative().float().mean() > 0.9
    assert fault(derived, results | {"out": results["out"] * 1.1}, tensors)
    assert torch.equal(tensors["x"], before["x"])


@pytest.mark.slow
def test_a_compiled_reference_runs_eagerly():
    tensors = {"x": torch.randn(4, 8).bfloat16()}
    derived = Derived(wrapped(torch.compile(default_eps_of_8)), tensors, arithmetic_of("bfloat16"), 0)
    assert fault(derived, {"out": default_eps_of_8(**tensors)}, tensors) is None


def default_eps_of_8(x):
    return F.rms_norm(x, (8,))
