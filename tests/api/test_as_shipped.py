"""assert_matches on functions and tensors as users have them: in scripts and notebooks, padded, or on another GPU."""

import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import runner
from runner.api import matches
from runner.api.pickling import pickled
from tests.conftest import environment
from tests.jobs import run_job

TRITON_KERNEL = """
import functools, torch, triton, triton.language as tl, runner

@triton.jit
def _times(x, FACTOR: tl.constexpr):
    return x * FACTOR

@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=["n"])
@triton.heuristics({"EVEN": lambda args: args["n"] % 64 == 0})
@triton.jit
def _scale(x, out, n, FACTOR: tl.constexpr, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, _times(tl.load(x + at, at < n), FACTOR), at < n)

def scale(x, factor):
    out = torch.empty_like(x)
    _scale[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), factor)
    return out
"""
VERDICTS = """
for kernel in (functools.partial(scale, factor=2), lambda x: scale(x, 3)):
    try:
        runner.assert_matches(kernel, lambda x: x * 2, (torch.randn(100),), interpret=True)
        print("passes")
    except AssertionError as error:
        print("fails" if "Failed random" in str(error) else error)
"""
OPERATOR = """
import functools, torch, runner

@functools.lru_cache
def factor():
    return 2

@torch.library.custom_op("mine::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * factor()

twice.register_autograd(lambda ctx, grad: twice(grad))
for kernel in (twice, torch.ops.mine.twice, lambda x: torch.ops.mine.twice(x)):
    runner.assert_matches(kernel, lambda x: x + x, (torch.randn(9),), grad=True)
"""


@pytest.mark.extra("triton", "ipykernel")
def test_a_triton_kernel_in_a_notebook(tmp_path):
    from jupyter_client.manager import KernelManager

    manager, printed = KernelManager(transport="ipc", ip=str(tmp_path / "kernel")), []
    manager.start_kernel(cwd=tmp_path, env=environment())
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        for cell in (TRITON_KERNEL, VERDICTS):
            reply = client.execute_interactive(
                cell, timeout=240, output_hook=lambda each: printed.append(each["content"])
            )
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    assert "".join(each["text"] for each in printed if each.get("name") == "stdout") == "passes\nfails\n"


@pytest.mark.slow
def test_a_custom_operator_in_a_script(write, tmp_path):
    write("script.py", OPERATOR)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def pooled(table, slots, lengths):
    is_used = torch.arange(slots.shape[1]) < lengths[:, None]
    return (table[slots] * is_used[..., None]).sum(1)


def pooled_by_rows(table, slots, lengths):
    return torch.stack([table[row[:length]].sum(0) for row, length in zip(slots, lengths, strict=True)])


def unused(slots, lengths):
    return {"slots": torch.arange(slots.shape[1]) >= lengths[:, None]}


def test_a_padded_table_is_poisoned():
    arguments = torch.randn(20, 8), torch.randint(20, (3, 5)), torch.tensor([5, 2, 3])
    runner.assert_matches(pooled_by_rows, pooled, arguments, undefined=unused)
    with pytest.raises(
        AssertionError, match=r"kernel=\S*pooled\b(?s:.*)IndexError(?s:.*)poison(?s:.*)test_as_shipped.py:\d+"
    ):
        runner.assert_matches(pooled, pooled, arguments, undefined=unused)


def masked_mean(x, lengths):
    return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1) / lengths


def test_a_padded_batch_is_poisoned_even_as_a_view():
    def padding(x, lengths):
        return {"x": torch.arange(x.shape[1]) >= lengths[:, None]}

    def selecting(x, lengths):
        return x.where(~padding(x, lengths)["x"], 0).sum(1) / lengths

    arguments = torch.randn(30, 3).T, torch.tensor([30, 7, 12])
    runner.assert_matches(selecting, masked_mean, arguments, undefined=padding)
    with pytest.raises(AssertionError, match="nan_padding"):
        runner.assert_matches(masked_mean, masked_mean, arguments, undefined=padding)


def test_a_seed_among_the_arguments_changes_from_call_to_call():
    def dropout(x, p, seed):
        return x * (torch.rand(x.shape, generator=torch.Generator().manual_seed(seed)) >= p) / (1 - p)

    runner.assert_matches(dropout, lambda x, p, seed: F.dropout(x, p), (torch.randn(8, 64), 0.5, 7), random="seed")


def test_the_job_goes_to_the_tensors_own_gpu(monkeypatch):
    given = {}
    monkeypatch.setattr(matches, "assert_passes", lambda words, keys: given.update(keys))
    monkeypatch.setattr(matches, "_device_of", lambda samples: torch.device("cuda:1"))
    runner.assert_matches(torch.relu, torch.relu, (torch.randn(4),))
    assert (given["backend"], given["devices"]) == ("cuda", [1])
    assert pickle.loads(pickled(torch.device("cuda:1"))) == torch.device("cuda:0")


def double(x):
    return x * 2


def takes_the_storage_for_the_start(x):
    return x.as_strided(x.shape, x.stride(), 0) * 2


def takes_zero_for_no_stride(x):
    if x.stride(0):
        return x * 2
    return torch.cat([x[:1], torch.zeros_like(x[1:])]) * 2


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [(double, None), (takes_the_storage_for_the_start, "unaligned"), (takes_zero_for_no_stride, "broadcast")],
)
def test_views_may_be_unaligned_or_broadcast(kernel, kind):
    case = {"reference": f"{__name__}:double", "dtype": "float32", "strided": True, "inputs": {"x": [5, 16]}}
    record = run_job(case, kernel=f"{__name__}:{kernel.__name__}")
    assert f"strided views ({kind})" in record["reason"] if kind else record["status"] == "pass"
