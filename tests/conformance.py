"""What every backend must do. A backend's tests inherit this class and supply the `run` fixture.

`run(*words)` runs the command line on that backend, and gives a result with `records`.
"""

import pytest

KERNELS = """
import time

import torch

def right(a, b):
    return (a.float() @ b.float()).to(a.dtype)

def slow(a, b):
    result = right(a, b)
    result.cpu()
    time.sleep(0.02)
    return result + 0

def wrong(a, b):
    return right(a[:, 1:], b[1:])

def overwrites(a, b):
    result = right(a, b)
    b[0, 0] = 7
    return result

def on_the_host(a, b):
    return right(a, b).cpu()

def raises(a, b):
    raise ValueError("no good")

def writes_past_the_end(a, b, out):
    out.copy_(right(a, b))
    if out.storage_offset():
        out.as_strided((out.numel() + 1,), (1,))[-1] = 1
    else:
        from tests.zoo.registry import beyond
        beyond(out, after=1)[-1] = 1
"""


class BackendConformance:
    timer = "device_events"
    has_own_memory = True
    writes = True  # whether a kernel can write to its arguments
    kernels, plain_kernel = KERNELS, "torch"

    @pytest.fixture
    def gemm(self, run, tmp_path):
        (tmp_path / "kernels.py").write_text(self.kernels)
        return lambda names, *words: run(
            "-m", "+case=gemm", "kernel=" + ",".join(f"kernels.py:{name}" for name in names), *words
        )

    def test_the_plain_kernels_pass_every_op_and_option(self, run):
        result = run("+suite=smoke", f"kernel={self.plain_kernel}")
        assert result.status == 0 and set(result.statuses) == {"pass"}, result.out
        for record in result.records:
            assert record["perf"]["timer"] == self.timer and record["perf"]["median_ms"] > 0
            assert record["env"]["device"] and record["accuracy"]["calls"] >= 21

    def test_faults_are_told_apart_and_spoil_no_later_job(self, gemm):
        overstepping = ["overwrites", "writes_past_the_end"] if self.writes else []
        wrong, *oversteps, raises, on_the_host, right = gemm(
            ["wrong", *overstepping, "raises", "on_the_host", "right"]
        ).records
        assert "random" in wrong["accuracy"]["failed_checks"] and wrong["perf"] is None
        for record, words in zip(oversteps, ("overwrote its input b", "wrote after the end of out"), strict=False):
            assert record["status"] == "fail" and words in record["reason"]
        assert raises["status"] == "error" and "ValueError: no good" in raises["reason"]
        assert on_the_host["status"] == ("fail" if self.has_own_memory else "pass")
        assert right["status"] == "pass"

    def test_time_is_in_milliseconds_and_covers_the_call(self, gemm):
        [record] = gemm(["slow"], "task=perf").records
        assert 20 <= record["perf"]["median_ms"] < 20_000

    def test_a_case_too_big_for_the_device_is_refused(self, run):
        result = run("+case=qwen3_b256", "case.batch=60000", "case.context_len=32768", f"kernel={self.plain_kernel}")
        assert result.status == 3 and result.statuses == ["unsupported"]
        assert "bytes" in result.records[0]["reason"] and "are free" in result.records[0]["reason"]
