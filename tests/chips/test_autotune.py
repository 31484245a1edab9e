"""The engine's side of the interpreter: every autotune config, and accesses outside the tensors."""

import pytest

from tests.hunt.test_hunt import UNTIL_FOUND, run_script

pytestmark = [pytest.mark.slow, pytest.mark.extra("triton")]

SOURCE = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 32, 64)], key=["count"])
@triton.jit
def kernel(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < count + (BLOCK == 32) * PAST)
    tl.store(out + at, values * (2 + (BLOCK == 64) * MORE), at < count)

def double(x):
    return x * 2

def f(x):
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    return out
"""
WORDS = ["+case=case.yaml", "kernel=k.py:f", "interpret=true"]


@pytest.fixture
def kernel(write):
    write("case.yaml", "reference: k.py:double\ndtype: bf16\ncount: 40\ninputs: {x: [count]}")
    return lambda past=0, more=0: write("k.py", SOURCE.replace("PAST", str(past)).replace("MORE", str(more)))


def test_a_wrong_config_is_named_and_its_repro_takes_it(cli, kernel):
    kernel(more=1)
    result = cli(*WORDS, "hunt.fix=[count]", *UNTIL_FOUND)
    [failure] = result.records[0]["hunt"]["failures"]
    assert failure["failed_checks"] == ["autotune"] and "autotune config kernel: BLOCK=64" in failure["reason"]
    assert "AssertionError: out[" in run_script(result, failure).stderr
    kernel()
    assert run_script(result, failure).returncode == 0


def test_a_stray_load_fails_with_its_line_and_its_config(cli, kernel):
    kernel(past=1)
    [record] = cli(*WORDS).records
    assert (record["status"], record["accuracy"]["failed_checks"]) == ("fail", ["guard_bands"])
    assert "k.py:8" in record["reason"] and "BLOCK=32" in record["reason"]
