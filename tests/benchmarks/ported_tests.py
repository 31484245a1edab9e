"""The main tests of five libraries' test files, written anew with `assert_matches`, and interpreted.

    PYTHONPATH=libs:tests/benchmarks/triton_libraries_cases pytest tests/benchmarks/ported_tests.py

triton_libraries.py says how to install `libs`. Each docstring has what the library's own test asserts. The sizes are
smaller than there, as the interpreter is slow.
"""

import os
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import runner

matches = partial(runner.assert_matches, interpret=True)
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


class RmsNorm(nn.RMSNorm):
    def __init__(self, hidden_size, elementwise_affine, offset, casting_mode):
        super().__init__(hidden_size, 1e-6, elementwise_affine)
        self.offset, self.widens_first = offset, casting_mode == "gemma"

    def forward(self, x):
        normed = F.rms_norm(x.float(), x.shape[-1:], None, self.eps)
        if self.weight is None:
            return normed.to(x.dtype)
        return ((normed if self.widens_first else normed.to(x.dtype)) * (self.offset + self.weight)).to(x.dtype)


@DTYPES
@pytest.mark.parametrize(
    ("offset", "mode", "is_affine"), [(0.0, "llama", True), (1.0, "gemma", True), (0.0, "llama", False)]
)
def test_ligers_rms_norm(dtype, offset, mode, is_affine):
    """test/transformers/test_rms_norm.py: the result, and the gradients of the input and of the weight."""
    from liger_kernel.transformers.rms_norm import LigerRMSNorm

    fields = {"hidden_size": 123, "elementwise_affine": is_affine, "offset": offset, "casting_mode": mode}
    matches(LigerRMSNorm, RmsNorm, (torch.randn(2, 5, 123, dtype=dtype),), fields, grad=True, clobbers=["grad"])


@DTYPES
@pytest.mark.parametrize("options", [{"reduction": "sum"}, {"ignore_index": 2, "label_smoothing": 0.1}], ids=str)
def test_ligers_cross_entropy(dtype, options):
    """test/transformers/test_cross_entropy.py: the loss and the logits' gradient, also with ignored targets."""
    from liger_kernel.transformers.cross_entropy import LigerCrossEntropyLoss

    logits, target = torch.randn(9, 423, dtype=dtype), torch.tensor([2, 0, 422, 17, 2, 300, 5, 64, 128])
    kernel, reference = LigerCrossEntropyLoss(**options), nn.CrossEntropyLoss(**options)
    matches(kernel, reference, (logits, target), grad=True, clobbers=["input"])


class GatedLayerNorm(nn.LayerNorm):
    def __init__(self, hidden_size, elementwise_affine, bias, activation):
        super().__init__(hidden_size, elementwise_affine=elementwise_affine, bias=bias)
        self.activation = getattr(F, activation)

    def forward(self, x, g):
        return super().forward(x) * self.activation(g)


@pytest.mark.parametrize(("is_affine", "activation"), [(True, "silu"), (False, "sigmoid")])
def test_flas_gated_layer_norm(is_affine, activation):
    """tests/modules/test_layernorm_gated.py: the result, and the gradients of x, the gate, the weight and the bias."""
    from fla.modules import FusedLayerNormGated

    fields = {"hidden_size": 50, "elementwise_affine": is_affine, "bias": is_affine, "activation": activation}
    matches(FusedLayerNormGated, GatedLayerNorm, tuple(torch.randn(2, 2, 2, 5, 50)), fields, grad=True)


class GemsDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, p):
        os.environ["GEMS_VENDOR"] = "nvidia"
        from flag_gems.ops.dropout import dropout, dropout_backward

        out, mask = dropout(x, p)
        ctx.backward_of = partial(dropout_backward, mask=mask, scale=1 / (1 - p))
        return out

    @staticmethod
    def backward(ctx, grad):
        return ctx.backward_of(grad), None


@DTYPES
@pytest.mark.parametrize("p", [0.3, 0.9])
def test_flag_gems_dropout(dtype, p):
    """test_accuracy_dropout: the share of zeros and the values that are kept, in the result and in the gradient."""
    matches(
        GemsDropout.apply, lambda x, p: F.dropout(x, p), (torch.randn(4099, dtype=dtype), p), random=True, grad=True
    )


def sample(logits, temperature, seeds):
    scaled = logits.float() / temperature.where(temperature > 0, 1)[:, None]
    return torch.multinomial(scaled.softmax(-1), 1)[:, 0].where(temperature > 0, logits.argmax(-1))


def vllms_sampler(logits, temperature, seeds):
    from from_vllm import gumbel_sample

    return gumbel_sample(logits, temperature, seeds)


def test_vllms_gumbel_sampler():
    """tests/v1/worker/test_gpu_gumbel_sample.py: the distribution, its tail, greedy at 0, no masked token, the seed."""
    logits = torch.randn(32, 1100).index_fill(1, torch.arange(0, 1100, 3), -torch.inf) * 2
    logits[:16, 1] = 13  # all other tokens together have about 1%
    temperature, seeds = torch.tensor([0.0, 0.5, 1.0, 2.0]).repeat(8), torch.arange(32)
    matches(vllms_sampler, sample, (logits, temperature, seeds), random="seeds", fixed=["temperature"])
