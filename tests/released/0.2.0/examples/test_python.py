import my_norm
import pytest
import torch
from my_gemms import split_k, whole_tiles

import runner


def test_norm():
    x, weight = torch.randn(8, 100).bfloat16(), torch.randn(100).bfloat16()
    runner.assert_matches(my_norm.fused, my_norm.rms_norm, (x, weight, 1e-6))


def test_split_k():
    runner.check(split_k, "gemm", m=100, dtype=["bf16", "fp32"])


def test_a_wrong_kernel_gets_its_diagnosis():
    with pytest.raises(AssertionError, match="only the last 36 rows"):
        runner.check(whole_tiles, {"op": "gemm", "dtype": "bf16", "m": 100, "n": 64, "k": 64})


def test_a_sweep(tmp_path):
    records = runner.run("case.m=1,64", case="gemm", kernel=split_k, options={"tile": 32}, out=tmp_path)
    assert [record["status"] for record in records] == ["pass", "pass"]
    assert runner.load(tmp_path)["median_ms"].max() > 0
