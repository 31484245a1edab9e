"""A module's parameters and buffers are inputs."""

import ctypes

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import runner
from runner.standalone.importing import import_source
from tests.conftest import ROOT
from tests.jobs import make_job, run_job


class Block(nn.Module):
    def __init__(self, width, eps=1e-5):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width), nn.LayerNorm(width, eps)

    def forward(self, x):
        return self.norm(self.linear(x))


class Renamed(nn.Module):
    """Its gain and its shift come in the other order."""

    def __init__(self, width):
        super().__init__()
        self.project = nn.Linear(width, width)
        self.shift, self.gain = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.ones(width))

    def forward(self, x):
        return F.layer_norm(self.project(x), x.shape[1:], self.gain, self.shift)


class DrawsOtherwise(Block):
    def __init__(self, width):
        torch.rand(1)
        super().__init__(width)


class NoShift(Block):
    def forward(self, x):
        return F.layer_norm(self.linear(x), x.shape[1:], self.norm.weight)


class PositiveGain(Block):
    def forward(self, x):
        return F.layer_norm(self.linear(x), x.shape[1:], self.norm.weight.abs(), self.norm.bias)


class NoGainGradient(Block):
    def forward(self, x):
        gain = self.norm.weight.detach() + 0 * self.norm.weight
        return F.layer_norm(self.linear(x), x.shape[1:], gain, self.norm.bias)


class ChangesItsBias(Block):
    def forward(self, x):
        out = super().forward(x)
        self.linear.bias.data += 1
        return out


class ReadsPastItsBias(Block):
    def forward(self, x):
        ctypes.string_at(self.norm.bias.data_ptr(), self.norm.bias.nbytes + 64)
        return super().forward(x)


class HoldsATranspose(Block):
    def __init__(self, width):
        super().__init__(width)
        self.transposed = self.linear.weight.detach().T.contiguous()

    def forward(self, x):
        return self.norm(x @ self.transposed + self.linear.bias)


class HasNoNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        return F.layer_norm(self.linear(x), x.shape[1:])


BLOCK = {
    "reference": f"{__name__}:Block",
    "dtype": "float32",
    "rows": 6,
    "width": 24,
    "inputs": {"x": ["rows", "width"]},
}


def job(kernel, case=BLOCK, **keys):
    return run_job(case, kernel=f"{__name__}:{kernel.__name__}", **keys)


@pytest.mark.parametrize("kernel", [Block, Renamed, DrawsOtherwise])
def test_weights_are_matched_and_get_gradients(kernel):
    record = job(kernel, grad=True)
    assert (record["status"], record["warnings"]) == ("pass", []), record["reason"]
    assert {"grad_x", "grad_linear.weight", "grad_norm.bias"} < record["accuracy"]["outputs"].keys()


@pytest.mark.parametrize(
    ("kernel", "keys", "words"),
    [
        (NoShift, {}, "Failed random"),
        (PositiveGain, {}, "Failed "),
        (NoGainGradient, {"grad": True}, "grad_norm.weight"),
        (ChangesItsBias, {}, "overwrote its input linear.bias"),
    ],
)
def test_a_wrong_use_of_a_weight_fails(kernel, keys, words):
    record = job(kernel, **keys)
    assert record["status"] == "fail" and words in record["reason"], record["reason"]


def test_weights_lie_between_guards(isolated):
    assert "after the end of norm.bias" in isolated(make_job(BLOCK, kernel=f"{__name__}:ReadsPastItsBias"))["reason"]


def test_a_weight_of_which_the_kernel_holds_a_copy_keeps_its_values():
    record = job(HoldsATranspose)
    assert record["status"] == "pass" and record["warnings"][0].endswith(": linear.weight.")
    assert "The gradients of linear.weight are not checked" in job(HoldsATranspose, grad=True)["reason"]


def test_weights_that_stay_all_ones_are_named():
    record = job(HasNoNorm)
    assert record["status"] == "inconclusive" and "Forgetting norm.weight, norm.bias would pass" in record["reason"]


def test_a_plan_lists_the_weights_and_builds_none():
    record = job(Block, BLOCK | {"width": 2**19}, task="plan")
    assert record["plan"]["tensors"]["linear.weight"]["bytes"] == 2**40


class Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate_proj, self.up_proj = nn.Linear(width, 16, bias=False), nn.Linear(width, 16, bias=False)

    def forward(self, x):
        return F.silu(self.gate_proj(x)) * self.up_proj(x)


class UpFirst(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.gate = nn.Linear(width, 16, bias=False), nn.Linear(width, 16, bias=False)

    def forward(self, x):
        return F.silu(self.gate(x)) * self.up(x)


class Numbered(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.w1, self.w2 = nn.Linear(width, 16, bias=False), nn.Linear(width, 16, bias=False)

    def forward(self, x):
        return F.silu(self.w2(x)) * self.w1(x)


class Packed(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.both = nn.Linear(width, 32, bias=False)

    def forward(self, x):
        up, gate = self.both(x).chunk(2, -1)
        return F.silu(gate) * up


def by_names(x, gate_proj_weight, up_proj_weight):
    return F.silu(x @ gate_proj_weight.T) * (x @ up_proj_weight.T)


mlp = import_source(str(ROOT / "docs" / "examples" / "my_layers.py")).mlp
GATED = BLOCK | {"reference": f"{__name__}:Gated"}


@pytest.mark.parametrize("kernel", [UpFirst, by_names, mlp])
def test_weights_are_found_by_their_words_and_by_underscores(kernel):
    record = job(kernel, GATED, grad=True)
    assert (record["status"], record["warnings"]) == ("pass", []), record["reason"]


def test_a_failure_says_which_weights_were_paired_by_order():
    record = job(Numbered, GATED)
    assert record["status"] == "fail" and "gate_proj.weight as w1.weight" in record["warnings"][-1]


def test_a_kernel_with_weights_of_its_own_is_not_called_wrong():
    record = job(Packed, GATED)
    assert record["status"] == "inconclusive" and "no input matches the kernel's both.weight" in record["reason"]


def scale(x, weight):
    return x * weight


class Scale(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, hidden):
        return hidden * self.gamma


class IgnoresItsWeight(Scale):
    def forward(self, hidden):
        return hidden * 1


def test_a_module_may_stand_against_a_function():
    case = BLOCK | {"reference": f"{__name__}:scale", "inputs": {"x": ["rows", "width"], "weight": ["width"]}}
    assert [job(each, case, grad=each is Scale)["status"] for each in (Scale, IgnoresItsWeight)] == ["pass", "fail"]


class KeepsBiasedVariance(nn.BatchNorm1d):
    def forward(self, x):
        self.running_mean.lerp_(x.mean(0), self.momentum)
        self.running_var.lerp_(x.var(0, unbiased=False), self.momentum)
        self.num_batches_tracked += 1
        return F.batch_norm(x, None, None, self.weight, self.bias, True)


def test_buffers_that_the_reference_changes_are_results():
    x, reference = torch.randn(12, 5), nn.BatchNorm1d(5)
    runner.assert_matches(nn.BatchNorm1d(5), reference, (x,))
    with pytest.raises(AssertionError, match="running_var at element"):
        runner.assert_matches(KeepsBiasedVariance(5), reference, (x,))
    assert reference.num_batches_tracked == 0


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.ones(8, 8).tril())

    def forward(self, x):
        return x * self.mask


class BuiltInMask(Masked):
    def forward(self, x):
        return x.tril()


def test_a_mask_keeps_its_values():
    runner.assert_matches(BuiltInMask(), Masked(), (torch.randn(8, 8),))


def test_a_class_is_built_with_the_keywords_that_it_names():
    runner.assert_matches(Renamed, Block, (torch.randn(4, 16),), {"width": 16})
    with pytest.raises(ValueError, match="the constructor of Block needs 'width'"):
        runner.assert_matches(Block, Block, (torch.randn(4, 16),))


def test_a_kernels_own_weights_of_ones_leave_it_inconclusive():
    with pytest.raises(AssertionError, match="Forgetting gamma would pass"):
        runner.assert_matches(IgnoresItsWeight(8), lambda x: x * 1, (torch.randn(4, 8),))
