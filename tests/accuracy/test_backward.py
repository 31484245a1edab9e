import re

import pytest
import torch
import torch.nn.functional as F

import runner
from runner.execution.executor import Executor
from tests.benchmarks.references import BACKWARD, job_for
from tests.hunt.test_hunt import run_script
from tests.jobs import OPS, run_job
from tests.zoo.references import backward as zoo

HERE = "tests.accuracy.test_backward"
SMALL = {"dtype": "bfloat16", "rows": 5, "width": 24}
NORM = SMALL | {"reference": "tests.zoo.references.norms:rms_norm", "eps": 1e-6}
NORM["inputs"] = {"x": ["rows", "width"], "weight": ["width"]}
DOUBLE = SMALL | {"reference": f"{HERE}:double", "inputs": {"x": ["rows", "width"]}}


def double(x):
    return x * 2


def detached(x):
    return x.detach() * 2


def through_numpy(x):
    return torch.from_numpy(x.float().numpy() * 2).to(x.dtype)


def with_out(x, out):
    torch.mul(x, 2, out=out)


class ForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2


@torch.library.custom_op("backward_tests::unregistered", mutates_args=())
def unregistered(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@torch.library.custom_op("backward_tests::registered", mutates_args=())
def registered(x: torch.Tensor) -> torch.Tensor:
    return x * 2


registered.register_autograd(lambda ctx, grad: grad * 2)


def changes_what_autograd_saved(x):
    return x.float().exp().div_(2).to(x.dtype)


def half_of_exp(x):
    return (x.float().exp() / 2).to(x.dtype)


def with_statistics(x):
    return x * 2, x.float().sum(-1)


def statistics_detached(x):
    return x * 2, x.detach().float().sum(-1)


def own_gradient(x):
    return {"grad_x": x * 2}


def masked_by_zeros(x, mask):
    return torch.where(mask == 0, 0, x)


def leaks_through_the_mask(x, mask):
    return zoo.in_float32(masked_by_zeros, lambda grad, *_: (grad, None), x, mask)


def zeros_and_ones(rows, width):
    return {"mask": torch.randint(2, (rows, width)).float()}


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_the_torch_kernel_of_every_op_has_a_right_backward_pass(op, monkeypatch):
    monkeypatch.setattr("runner.checks.effort.COST_REPLAYED_ELEMENTS", 1)  # so that the probes share one input
    small = {"batch": 2, "num_heads": 2, "context_len": 20} if op.startswith(("paged", "ragged", "dsv4")) else {}
    record = run_job(op, small | ({"normalize": True} if op == "dsv4_swa" else {}), grad=True)
    if op in ("quantize", "scaled_gemm", "kv_cache_write"):
        assert record["status"] == "unsupported" and "has no backward pass" in record["reason"]
        return
    assert record["status"] == "pass", record["reason"]
    assert record["grad"] and any(name.startswith("grad_") for name in record["accuracy"]["outputs"])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize(
    "fields",
    [
        {"causal": True, "q_len": 40, "kv_len": 24, "return_lse": True},
        {"window": 9, "bias": True, "q_len": 17, "kv_len": 33, "layout": "NHD"},
        {"q_len": 3, "kv_len": 1, "head_dim": 1, "out_dtype": "float32"},
    ],
    ids=["rows that see no key", "window and bias", "thin"],
)
def test_the_budget_of_attention_holds_with_each_option(fields, dtype):
    record = run_job("attention", {"batch": 1} | fields, grad=True, dtype=dtype)
    assert record["status"] == "pass", record["reason"]


@pytest.mark.parametrize("kernel", ["detached", "through_numpy", "with_out", "ForwardOnly", "unregistered"])
def test_a_kernel_without_a_backward_pass_is_unsupported(kernel):
    assert run_job(DOUBLE, kernel=f"{HERE}:{kernel}")["status"] == "pass"
    record = run_job(DOUBLE, kernel=f"{HERE}:{kernel}", grad=True)
    assert record["status"] == "unsupported" and record["reason"].startswith("The kernel has no backward pass")


def test_a_custom_operator_is_checked_and_its_backward_pass_is_timed():
    record = run_job(DOUBLE, kernel=f"{HERE}:registered", grad=True, task="all")
    perf, plan = record["perf"], record["plan"]
    assert list(record["accuracy"]["outputs"]) == ["out", "grad_x"]
    assert perf["backward_ms"] == perf["backward"]["median_ms"] > 0
    assert (plan["bytes"], plan["backward_bytes"]) == (2 * 240, 3 * 240)
    assert perf["backward"]["gb_per_s"] == pytest.approx(3 * 240 / perf["backward_ms"] / 1e6)


def test_the_flops_of_a_backward_pass():
    gemm, attention = (run_job(op, grad=True, task="plan")["plan"] for op in ("gemm", "attention"))
    assert (gemm["backward_flops"], attention["backward_flops"]) == (2 * gemm["flops"], 2.5 * attention["flops"])
    inputs = {"x": [8, 16], "weight": {"shape": [4, 16], "grad": False}, "bias": [4]}
    case = {"reference": "tests.zoo.references.products:linear", "dtype": "float32", "inputs": inputs}
    assert run_job(case, grad=True, task="plan")["plan"]["backward_flops"] == 2 * 8 * 16 * 4


def test_an_input_without_a_gradient_is_left_out():
    frozen = NORM | {"inputs": NORM["inputs"] | {"weight": {"shape": ["width"], "grad": False}}}
    record = run_job(frozen, kernel="tests.zoo.references.backward:no_gradient_for_the_weight", grad=True)
    assert record["status"] == "pass" and list(record["accuracy"]["outputs"]) == ["out", "grad_x"]


def test_a_reference_may_change_in_place_what_autograd_saved():
    case = DOUBLE | {"reference": f"{HERE}:changes_what_autograd_saved"}
    assert run_job(case, kernel=f"{HERE}:half_of_exp", grad=True)["status"] == "pass"


def test_a_result_is_detached_only_if_the_reference_detaches_it():
    def verdict(reference):
        return run_job(DOUBLE | {"reference": f"{HERE}:{reference}"}, kernel=f"{HERE}:statistics_detached", grad=True)

    assert "autograd does not track out1" in verdict("with_statistics")["reason"]
    assert verdict("statistics_detached")["status"] == "pass"


def test_a_jump_is_not_taken_for_a_kink():
    case = DOUBLE | {"reference": f"{HERE}:masked_by_zeros", "make": f"{HERE}:zeros_and_ones"}
    case["inputs"] = {"x": ["rows", "width"], "mask": {"shape": ["rows", "width"], "grad": False}}
    assert run_job(case, kernel=f"{HERE}:leaks_through_the_mask", grad=True)["status"] == "fail"


@pytest.mark.parametrize(
    ("changes", "status", "says"),
    [
        ({"reference": f"{HERE}:detached"}, "unsupported", "none of its results has a gradient"),
        ({"inputs": {"x": {"shape": [4], "dtype": "int32"}}}, "unsupported", "no input is a float"),
        ({"reference": f"{HERE}:own_gradient"}, "error", "needs the name grad_x"),
    ],
)
def test_a_case_without_a_backward_pass_is_named(changes, status, says):
    record = run_job({"reference": DOUBLE["reference"], "dtype": "float32", "inputs": {"x": [4]}} | changes, grad=True)
    assert record["status"] == status and says in record["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "says"),
    [
        ("grad_weight_from_the_first_block", "a sum over only the first 32 of the 70 rows"),
        ("attention_last_head", "a sum over only the last query head of each group"),
        ("grad_weight_in_bfloat16", "every value is a bfloat16 number"),
        ("overwrites_the_upstream_gradient", "clobbers=[grad]"),
        ("stride_of_zero_taken_for_contiguous", ".sum().backward()"),
    ],
)
def test_the_diagnosis_names_the_cause(kernel, says):
    [specimen] = [each for each in BACKWARD if each.kernel.endswith(kernel)]
    assert says in Executor().run(job_for(specimen)).reason


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "seed"), [("float32", 1), ("bfloat16", 2)])
def test_row_sums_from_the_rounded_output_are_right_when_values_share_an_offset(dtype, seed):
    [specimen] = [each for each in BACKWARD if each.name.endswith(f"flash_under_a_plain_reference[{dtype}]")]
    record = Executor().run(job_for(specimen, seed))
    assert record.status == "pass", record.reason


def test_differences_from_atomics_are_reported_and_pass():
    [specimen] = [each for each in BACKWARD if each.kernel.endswith("by_atomics")]
    record = Executor().run(job_for(specimen))
    assert record.status == "pass" and 0 < record.accuracy.variation < 1


@pytest.mark.slow
def test_assert_matches_judges_the_tensors_that_require_a_gradient():
    x, weight = torch.randn(5, 24), torch.randn(24)
    with pytest.raises(AssertionError, match="grad_weight is missing"):
        runner.assert_matches(zoo.no_gradient_for_the_weight, zoo.rms_norm, (x, weight, 1e-6), grad=True)
    arguments = x.requires_grad_(), weight, 1e-6
    runner.assert_matches(zoo.no_gradient_for_the_weight, zoo.rms_norm, arguments, grad=True)
    runner.assert_matches(zoo.overwrites_the_upstream_gradient, zoo.rms_norm, arguments, grad=True, clobbers=["grad"])
    assert x.grad is None


def plain_layer_norm(x, weight, bias):
    centred = x.float() - x.float().mean(-1, keepdim=True)
    return (centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias).to(x.dtype)


def fused_layer_norm(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


def plain_cross_entropy(logits, target):
    return (logits.float().logsumexp(-1) - logits.float().gather(1, target[:, None])[:, 0]).mean().to(logits.dtype)


def fused_cross_entropy(logits, target):
    return F.cross_entropy(logits, target)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_torchs_own_backward_passes(dtype):
    def verdict(name, **inputs):
        case = {"reference": f"{HERE}:plain_{name}", "dtype": dtype, "inputs": inputs}
        return run_job(case, kernel=f"{HERE}:fused_{name}", grad=True)

    sdpa = run_job("attention", {"causal": True}, kernel="sdpa", dtype=dtype, grad=True)
    loss = verdict("cross_entropy", logits=[16, 300], target={"shape": [16], "dtype": "int64", "low": 0, "high": 300})
    norm = verdict("layer_norm", x=[256, 64], weight=[64], bias=[64])
    assert sdpa["status"] == "pass"
    # Some versions of torch round a softmax's sum to bfloat16, and so lose the gradient of a confident class.
    logits = torch.tensor([[6.0, 0.0]], dtype=getattr(torch, dtype), requires_grad=True)
    fused_cross_entropy(logits, torch.tensor([0])).backward()
    keeps_doubt = bool(logits.grad[0, 0] < -0.002)
    assert loss["status"] == ("pass" if keeps_doubt else "fail") and (keeps_doubt or "certain" in loss["reason"])
    # Some versions of torch keep the running sum for the bias in bfloat16, where it stops growing at 256.
    bias = torch.zeros(8, dtype=getattr(torch, dtype), requires_grad=True)
    fused_layer_norm(torch.randn(2**15, 8).to(bias.dtype), torch.ones_like(bias), bias).sum().backward()
    is_exact = bool((bias.grad == 2**15).all())
    assert norm["status"] == ("pass" if is_exact else "fail") and (is_exact or "grad_bias" in norm["reason"])


HUNTED = """
import torch

KEPT = {}

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a.float(), b.float())
        KEPT["a"] = a.float()
        return (a.float() @ b.float()).to(a.dtype)

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        FAULT
        return grad.float() @ b.T, a.T @ grad.float()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "boundary"),
    [
        ("a = a * (torch.arange(len(a)) < 4)[:, None]", "fails in grad_b from m 5; m 4 passes"),
        ("a = KEPT['a']", "fails in grad_b"),
    ],
    ids=["values", "shared state"],
)
def test_a_hunt_names_the_gradient_and_its_repro_follows_the_fix(cli, write, fault, boundary):
    write("k.py", HUNTED.replace("FAULT", fault))
    sizes = ["case.m=4", "case.n=2", "case.k=2", "hunt.fix=[n,k]", "hunt.max.m=20"]
    result = cli("+case=gemm", *sizes, "kernel=k.py:Scale", "grad=true", "task=hunt", "hunt.failures=1")
    [failure] = result.records[0]["hunt"]["failures"]
    assert failure["boundary"].startswith(boundary) and "grad=true" in failure["rerun"]
    assert "AssertionError: grad_b" in run_script(result, failure).stderr
    write("k.py", HUNTED.replace("FAULT", "pass"))
    assert run_script(result, failure).stdout == "The fault is gone.\n"


@pytest.mark.slow
def test_tables_the_page_and_compare_show_the_backward_pass(cli, write, tmp_path):
    for name, fault in (("old", "pass"), ("new", "import time; time.sleep(0.01)")):
        write("k.py", HUNTED.replace("FAULT", fault))
        result = cli("-m", "+case=gemm", "case.m=8,16", "kernel=k.py:Scale", "grad=true", f"out={name}")
        assert "backward ms" in result.out
    assert "Time of each backward pass" in (tmp_path / "new" / "report.html").read_text()
    compared = cli("compare", "old", "new")
    assert compared.status == 1 and re.search(r"backward .* slower", compared.out)
