import pytest

from backends.cuda import faults

FAULTING = """
import os, sys, torch

def gemm(a, b):
    if len(a) == 96:
        torch.cuda.fault("CUDA error: an illegal memory access was encountered")
    if len(a) == 97:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 80 GiB")
    if len(a) == 98:
        print("coredump: Detected an exception of type CUDBG_EXCEPTION_WARP_OUT_OF_RANGE_ADDRESS (5)", file=sys.stderr)
        os.abort()
    return a @ b
"""


def test_device_faults_cost_one_job_each(on_stand_in, tmp_path):
    (tmp_path / "k.py").write_text(FAULTING)
    result = on_stand_in("cuda", "-m", "+case=gemm", "case.m=96,97,98,99", "kernel=k.py:gemm", "task=accuracy")
    assert result.statuses == ["crash", "oom", "crash", "pass"]
    assert "CUDA error 700" in result.records[0]["reason"]
    assert "a warp accessed shared or local memory out of range" in result.records[2]["reason"]
    assert result.records[3]["env"]["compute_capability"] == "9.0"


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("CUDA error: device-side assert triggered", "crash"),
        ("Triton Error [CUDA]: misaligned address", "crash"),
        ("CUDA error: invalid configuration argument", "error"),
        ("CUDA error: out of memory", "oom"),
    ],
)
def test_errors_that_poison_the_context_are_crashes(text, status):
    assert faults.decode(text).status == status


def test_a_kernels_own_words_are_not_decoded():
    assert faults.decode("invalid argument: tile must be even") is None
