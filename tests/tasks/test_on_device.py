"""Inputs, references and verdicts stay on the device, as far as it has the memory and the formats."""

import pytest

from tests.benchmarks.device_traffic import counted

pytestmark = pytest.mark.slow

DECODE = {"batch": 72, "context_len": 4096}
CACHE_BYTES = 2 * 72 * 4096 * 2 * 64 * 2
WRONG = """
def overwrites(a, b):
    out = a @ b
    b[-1, -1] = 0
    return out

def misses_a_term(a, b):
    return a[:, 1:] @ b[1:]
"""


def test_with_room_little_is_copied_and_the_references_tiles_are_large():
    roomy, tight = counted("paged_decode", DECODE), counted("paged_decode", DECODE, gib=0.3)
    assert roomy["calls"] > tight["calls"]  # with the reference on the device, each probe has its own call
    roomy, tight = ({name: count / each["calls"] for name, count in each.items()} for each in (roomy, tight))
    assert roomy["up"] < CACHE_BYTES / 10 and roomy["down"] < 2**20 / 10
    assert tight["up"] > CACHE_BYTES / 2 and tight["launches"] > 2 * roomy["launches"]


@pytest.mark.parametrize(("backend", "gib"), [("cuda", "2"), ("cuda", "0.0008"), ("ascend", "2")])
def test_the_verdict_is_the_same_wherever_the_work_is_done(on_stand_in, cli, write, backend, gib):
    write("k.py", WRONG)
    words = ["-m", "+case=gemm", "dtype=fp32", "kernel=k.py:overwrites,k.py:misses_a_term", "task=accuracy"]
    there, here = on_stand_in(backend, *words, STAND_IN_GIB=gib).records, cli(*words).records
    assert [each["status"] for each in there] == ["fail"] * 2
    assert [each["reason"] for each in there] == [each["reason"] for each in here]
