"""What checking a kernel copies and launches, counted over the stand-in device. It says nothing of times.

python -m tests.benchmarks.device_traffic [PART OF A NAME]
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import torch

from runner.execution.executor import Executor
from tests.jobs import make_job

PREFILL = {"batch": 1, "num_heads": 32, "num_kv_heads": 8, "head_dim": 128, "q_len": 8192, "kv_len": 8192}
NORM = {"reference": "tests.zoo.references.norms:rms_norm", "dtype": "bfloat16", "rows": 4096, "width": 8192}
NORM |= {"eps": 1e-6, "inputs": {"x": ["rows", "width"], "weight": ["width"]}}
CASES = {"qwen3_b256": ("qwen3_b256", {}), "8k causal prefill": ("attention", PREFILL | {"causal": True})}
CASES["4096 × 8192 norm with its own reference"] = NORM, {}


def count(case, fields, gib):
    """In a process of its own, as the stand-in cannot be removed again."""
    os.environ["STAND_IN_GIB"] = str(gib)
    job = make_job(case, fields, backend="cuda")
    job = replace(job, backend=replace(job.backend, target="tests.standins.cuda.StandInCuda"))
    record = Executor().run(job)
    assert record.status == "pass", record.reason
    return torch.cuda.counts() | {"calls": record.accuracy.calls}


def counted(case, fields, gib=80):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(count, case, fields, gib).result()


if __name__ == "__main__":
    for name, case in ((name, case) for name, case in CASES.items() if all(word in name for word in sys.argv[1:])):
        found = counted(*case)
        sizes = f"{found['up'] / 1e6:,.1f} MB up, {found['down'] / 1e6:,.1f} MB down"
        print(f"{name}: {sizes}, {found['launches']:,} launches, {found['calls']} calls of the kernel", flush=True)
