"""What a job costs beside one of stock Hydra's, how that scales, and what a crash adds.

Run with: python -m tests.benchmarks.sweeps
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from runner.core.host import BUNDLED
from runner.store.results import read_records

CRASHES = 200
TINY = ["-m", "+case=gemm", "task=accuracy", "case.k=16"]
STOCK = """
import hydra

@hydra.main(config_path="stock", config_name="config", version_base="1.3")
def nothing(config): pass

nothing()
"""
KERNELS = """
import ctypes

def right(a, b): return a @ b
def crashes(a, b): ctypes.string_at(8)
"""


def measure(folder, *arguments):
    """Wall seconds from start to exit, and the parent's peak resident bytes."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with contextlib.suppress(OSError, IndexError):
            peak = 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        time.sleep(0.02)
    return time.perf_counter() - start, peak


def ours(folder, status, count, *words):
    out = Path(tempfile.mkdtemp(dir=folder))
    figures = measure(folder, "-m", "runner", *TINY, *words, f"out={out}")
    assert Counter(record.status for record in read_records(out)) == {status: count}
    return figures


def stock(folder, *words):
    """With the same case and backend files."""
    for group, name in (("case", "gemm"), ("backend", "cpu")):
        (folder / "stock" / group).mkdir(parents=True)
        (folder / "stock" / group / f"{name}.yaml").write_text((BUNDLED / group / f"{name}.yaml").read_text())
    (folder / "stock" / "config.yaml").write_text("defaults: [{backend: cpu}, _self_]\ntask: all\n")
    (folder / "stock.py").write_text(STOCK)
    seconds, _ = measure(folder, "stock.py", *TINY, *words)
    assert len(list(folder.glob("multirun/*/*/*/.hydra"))) == 1000
    return seconds


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, thousand = Path(name), ["case.m=range(1,41)", "case.n=range(1,26)"]
        (small, _), theirs = ours(folder, "pass", 1000, *thousand), stock(folder, *thousand)
        print(f"a job: {small:.1f} ms, stock Hydra's {theirs:.0f} ms: {small / theirs:.2f}", flush=True)
        large, peak = ours(folder, "pass", 10_000, *thousand, "case.k=range(11,21)")
        print(f"10,000 jobs: {large / small:.1f}× as long; the parent took {peak / 1e6:.0f} MB")
        (folder / "k.py").write_text(KERNELS)
        right, crashing = (
            1e3
            * ours(folder, status, CRASHES, f"seed=range({CRASHES})", "case.m=8", "workers=1", f"kernel={kernel}")[0]
            for status, kernel in (("pass", "k.py:right"), ("crash", "k.py:crashes"))
        )
        print(f"a crash: {(crashing - right) / CRASHES:.0f} ms more than a pass's {right / CRASHES:.0f}")


if __name__ == "__main__":
    main()
