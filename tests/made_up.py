"""Records that no kernel produced, for tests and benchmarks of reports."""

import itertools
import random

from runner.core.record import Record, to_plain, typed
from runner.store.results import to_line
from runner.timing.roofline import Peaks, add_roofline
from runner.timing.sampling import Timing

PEAKS = Peaks("made-up chip", {"float32": 50.0, "bfloat16": 300.0}, 2000.0)


def record(ms=1.0, status="pass", m=64, n=64, scatter=0.002, seed_of_samples=0, samples=40, **fields):
    """A GEMM job's."""
    draw, passed = random.Random(seed_of_samples), status == "pass"
    plan = {"flops": 2 * m * n * 4096, "bytes": 2 * (4096 * (m + n) + m * n), "memory_bytes": 2**20}
    times = [round(ms * (1 + abs(draw.gauss(0, scatter))), 6) for _ in range(samples)]
    made = {
        "schema": 1,
        "case": "gemm",
        "op": "gemm",
        "dtype": "bfloat16",
        "backend": "cpu",
        "kernel": "torch",
        "task": "all",
        "seed": 0,
        "shape": {"m": m, "n": n, "k": 4096},
        "options": {},
        "precision": [],
        "warnings": [],
        "status": status,
        "reason": None if passed else f"Made up to be {status}.",
        "rerun": None if passed else f"python -m runner +case=gemm case.m={m}",
        "accuracy": {"rel_err": 0.002, "budget_share": 0.3, "failed_checks": []} if passed else None,
        "perf": Timing(times, 1, "wall_clock").figures(plan["flops"], plan["bytes"]) if passed else None,
        "plan": plan,
        "env": {"device": "made-up chip", "torch": "2.0"},
    } | fields
    return with_roofline(made, PEAKS)


def with_roofline(fields, peaks):
    made = typed(Record, fields)
    add_roofline(made, peaks)
    return to_plain(made)


def sweep(count):
    """Four kernels and two dtypes over a grid of shapes, with one failure in fifty."""
    axes = itertools.product(range(1, count), (256, 512, 1024, 2048, 4096), ("bfloat16", "float32"), range(4))
    for position, (m, n, dtype, kernel) in enumerate(itertools.islice(axes, count)):
        status = "pass" if position % 50 != 49 else ("fail", "crash")[position // 50 % 2]
        fields = {"dtype": dtype, "kernel": f"kernel_{kernel}", "baseline": "kernel_0", "position": position}
        yield record((0.05 + m * n * 5e-7) * (1 + kernel / 3), status, m, n, 0.01, position, 150, **fields)


def store(folder, records):
    folder.mkdir(exist_ok=True)
    with (folder / "results.jsonl").open("w") as file:
        file.writelines(map(to_line, records))
    return folder
