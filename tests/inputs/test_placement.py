"""A reference runs where its inputs are, whatever device it names. A plan runs it without data."""

import json

import pytest

from tests.benchmarks.device_traffic import NORM, counted
from tests.jobs import make_job, problem_of, run_job

FOR_CUDA = """
import torch
import torch.nn.functional as F

def names_cuda(x):
    return x.cuda().float() * torch.arange(x.shape[1], device="cuda") + torch.ones(1).to("cuda:0")

def plainly(x):
    return x.float() * torch.arange(x.shape[1], device=x.device) + 1

@torch.autocast("cuda", torch.bfloat16)
def with_autocast(x):
    return F.linear(x.float(), x.float()), x.softmax(-1)

def with_casts(x):
    return (x.float() @ x.float().T).bfloat16(), x.float().softmax(-1)

def through_numpy(x):
    return torch.from_numpy(x.float().cpu().numpy().clip(0)) + x

def with_relu(x):
    return x.float().relu() + x
"""
HOLDING = """
import torch
LAYER = torch.nn.Linear(40, 24).requires_grad_(False)
TABLE = torch.linspace(1, 2, 24, device="cuda")
def holds_tensors(x):
    return (LAYER(x.float()) * TABLE).to(x.dtype)
def kernel(x):
    weight, bias, table = (each.to(x.device) for each in (LAYER.weight, LAYER.bias, TABLE))
    return ((x.float() @ weight.T + bias) * table).to(x.dtype)
def wrong(x):
    return kernel(x.flip(1))
"""
PAIRS = [("names_cuda", "plainly"), ("with_autocast", "with_casts"), ("through_numpy", "with_relu")]


def case_of(folder, reference):
    return {"reference": f"{folder}/code.py:{reference}", "dtype": "bfloat16", "inputs": {"x": [6, 40]}}


@pytest.mark.parametrize(("reference", "kernel"), PAIRS)
def test_a_reference_for_cuda_runs_on_the_host(write, tmp_path, reference, kernel):
    write("code.py", FOR_CUDA)
    record = run_job(case_of(tmp_path, reference), kernel=f"{tmp_path}/code.py:{kernel}")
    assert record["status"] == "pass", record["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(("reference", "kernel"), PAIRS[::2])
def test_and_on_a_device(write, tmp_path, on_stand_in, reference, kernel):
    write("code.py", FOR_CUDA)
    write("case.yaml", json.dumps(case_of(tmp_path, reference)))
    assert on_stand_in("cuda", "+case=case.yaml", f"kernel=code.py:{kernel}", "task=accuracy").statuses == ["pass"]


@pytest.mark.slow
@pytest.mark.parametrize("grad", ["false", "true"])
def test_a_reference_may_hold_tensors_of_the_host_and_of_the_device(write, tmp_path, on_stand_in, grad):
    write("code.py", HOLDING)
    write("case.yaml", json.dumps(case_of(tmp_path, "holds_tensors")))
    words = "-m", "+case=case.yaml", "kernel=code.py:kernel,code.py:wrong", "task=accuracy", f"grad={grad}"
    result = on_stand_in("cuda", *words)
    assert result.statuses == ["pass", "fail"], [each["reason"] for each in result.records]


@pytest.mark.slow
def test_a_derived_budget_stays_on_the_device():
    assert counted(NORM | {"rows": 256, "width": 1024}, {})["down"] < 256 * 1024 * 2 / 4


def test_a_plan_counts_intermediate_results_and_allocates_nothing():
    sizes = {"tokens": 4096, "hidden": 7168, "intermediate": 2048, "num_experts": 256, "top_k": 8}
    record = run_job("fused_moe", sizes, task="plan")
    tensors = sum(each["bytes"] for each in record["plan"]["tensors"].values())
    assert record["status"] == "planned", record["reason"]
    assert tensors > 20 * 2**30 and record["plan"]["memory_bytes"] > tensors + 4096 * 7168 * 4


def all_pairs(x):
    return (x[:, None] - x).float().abs().sum(0) * x.float().cumsum(0)


def test_a_job_whose_replays_cannot_fit_says_so_before_any_call(monkeypatch):
    case = {"reference": f"{__name__}:all_pairs", "dtype": "bfloat16", "inputs": {"x": [2000]}}
    assert problem_of(make_job(case)).cost.replay_bytes > 8 * 2000**2
    monkeypatch.setattr("backends.cpu.backend.free_host_memory", lambda: 2**25)
    record = run_job(case)
    assert (record["status"], record["accuracy"]) == ("unsupported", None) and "needs" in record["reason"]
