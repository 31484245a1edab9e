"""What a small job with its own reference costs in a warm process, over one call of that reference.

Run with: python -m tests.benchmarks.reference_cost
"""

import statistics
import timeit

import torch

from tests.jobs import run_job
from tests.zoo.references.norms import rms_norm


def main():
    torch.set_num_threads(1)
    for rows, width in ((8, 300), (64, 4096)):
        case, tensors = rms_norm.case | {"rows": rows, "width": width}, (torch.randn(rows, width), torch.randn(width))
        record = run_job(case)
        assert record["status"] == "pass", record["reason"]
        job = statistics.median(timeit.repeat(lambda case=case: run_job(case), number=1, repeat=9))
        call = min(timeit.repeat(lambda tensors=tensors: rms_norm(*tensors, 1e-6), number=1, repeat=99))
        print(f"{rows} × {width}: {job:.3f} s for {record['accuracy']['calls']} calls, {job / call:,.0f}× one call")


if __name__ == "__main__":
    main()
