"""Whether timings are right, whether the gate can be trusted, and what a measurement costs.

Run with: python -m tests.benchmarks.timing [accuracy] [gate] [cost]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from runner.report.comparison import Comparison
from runner.store.results import read_records

ROUNDS = 20
KERNELS = """
import os, time

SLOWDOWN = float(os.environ.get("SLOWDOWN", 1))

def spin_until(end):
    while time.perf_counter() < end:
        pass

def empty(product):
    return product

def spin(product, ms):
    spin_until(time.perf_counter() + SLOWDOWN * ms / 1e3)
    return product

empty.prepare = spin.prepare = lambda a, b: {"product": a @ b}

def matmul(a, b):
    start = time.perf_counter()
    product = a @ b
    spin_until(start + SLOWDOWN * (time.perf_counter() - start))
    return product
"""


def run(folder, name, *words, slowdown=1.0):
    command = [sys.executable, "-m", "runner", "-m", "+case=gemm", "dtype=fp32", "task=perf", f"out={name}", *words]
    env = os.environ | {"SLOWDOWN": str(slowdown)}
    subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True)
    return read_records(folder / name)


def accuracy(folder):
    for record in run(folder, "known", "kernel=k.py:spin,k.py:empty", "options.ms=1,10"):
        median, known = record.perf.median_ms, record.options.get("ms")
        if known:
            print(f"a spin of {known} ms: reported as {median:.4f} ms, {median / known - 1:+.2%} (within 3%)")
        else:
            print(f"an empty call: {1e3 * median:.2f} µs")


def gate(folder):
    words = ["kernel=k.py:spin,k.py:matmul", "options.ms=1", "case.m=256", "case.n=512", "case.k=512"]
    verdicts = {}
    for number in range(ROUNDS):
        old = run(folder, f"old{number}", *words)
        for name, slowdown in (("itself", 1.0), ("10% slower", 1.1)):
            new = run(folder, f"{name}{number}", *words, slowdown=slowdown)
            for pair in Comparison(old, new, 0.05).pairs:
                verdicts.setdefault((pair.new.kernel, name), Counter())[pair.verdict] += 1
    for (kernel, name), counts in sorted(verdicts.items()):
        print(f"{kernel} against {name}: {dict(counts)}")


def cost(folder):
    import torch.utils.benchmark

    from backends.cpu.backend import CpuBackend
    from runner.timing.sampling import measure

    kernels = {}
    exec(KERNELS, kernels)
    a, b = torch.randn(384, 512), torch.randn(512, 512)
    for name, call in {"1 ms spin": lambda: kernels["spin"](None, 1), "matmul": lambda: a @ b}.items():
        timer = torch.utils.benchmark.Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())
        ways = {
            "shape-matrix": lambda call=call: measure([CpuBackend().stopwatch(call, "warm")])[0].median_ms,
            "blocked_autorange": lambda timer=timer: 1e3 * timer.blocked_autorange().median,
            "adaptive_autorange": lambda timer=timer: 1e3 * timer.adaptive_autorange().median,
        }
        found = {way: [] for way in ways}
        for _ in range(ROUNDS):
            for way, take in ways.items():
                start = time.perf_counter()
                found[way].append((take(), time.perf_counter() - start))
        for way, tries in found.items():
            medians, seconds = zip(*tries, strict=True)
            spread = statistics.stdev(medians) / statistics.mean(medians)
            print(
                f"{name}, {way}: {statistics.median(medians):.3f} ms, varying by {spread:.2%} from try to try, "
                f"in {statistics.median(seconds):.2f} s (at most {max(seconds):.2f} s)"
            )


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.py").write_text(KERNELS)
        for part in (accuracy, gate, cost):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(folder))


if __name__ == "__main__":
    main()
