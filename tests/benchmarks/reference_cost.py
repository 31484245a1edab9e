"""What a job with a derived budget costs, beside one float64 run of its reference.

Run with: python -m tests.benchmarks.reference_cost
"""

import resource
import statistics
import time
import timeit

import torch

from tests.jobs import run_job


def rms_norm(x, weight, eps):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def kernel(x, weight, eps):
    """By blocks of rows, so that its own memory does not hide ours."""
    out = torch.empty_like(x)
    for rows, target in zip(x.split(64), out.split(64), strict=True):
        target.copy_(torch.nn.functional.rms_norm(rows, x.shape[1:], weight, eps))
    return out


def job_seconds(rows, width):
    case = {"reference": f"{__file__}:rms_norm", "dtype": "bf16", "rows": rows, "width": width, "eps": 1e-6}
    start = time.perf_counter()
    record = run_job(case | {"inputs": {"x": ["rows", "width"], "weight": ["width"]}}, kernel=f"{__file__}:kernel")
    assert record["status"] == "pass", record["reason"]
    print(f"  {rows} × {width}: {time.perf_counter() - start:.2f} s, {record['accuracy']['calls']} calls")
    return time.perf_counter() - start


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main():
    job_seconds(64, 4096)
    print(f"64 × 4096 in a warm process: {statistics.median(job_seconds(64, 4096) for _ in range(5)):.2f} s (most 1)")
    before, large = peak_bytes(), job_seconds(4096, 8192)
    print(f"4096 × 8192: {(peak_bytes() - before) / (2 * 2 * 4096 * 8192):.1f}× the tensors' memory (most 12)")
    x, weight = torch.randn(4096, 8192, dtype=torch.float64), torch.randn(8192, dtype=torch.float64)
    one = statistics.median(timeit.repeat(lambda: rms_norm(x, weight, 1e-6), number=1, repeat=5))
    print(f"4096 × 8192: {large / one:.1f} float64 runs of {one:.2f} s (most 30)")
    print(f"ten times the rows: {large / job_seconds(410, 8192):.1f}× the time (most 11)")


if __name__ == "__main__":
    main()
