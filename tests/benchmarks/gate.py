"""How often min_speedup=0.95 fails an unchanged kernel, and one with 10% more work, beside a busy process.

Run with: python -m tests.benchmarks.gate [RUNS [THREADS]]

With as many threads as cores, each product waits for the busy core, and a run takes five times as long.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import runner

# It computes the first EXTRA of its rows' tiles twice.
KERNEL = """
import torch
EXTRA = {extra}
torch.set_num_threads({threads})

def gemm(a, b, out):
    tiles = list(zip(a.split(32), out.split(32)))
    for rows, result in tiles + tiles[: round(EXTRA * len(tiles))]:
        torch.mm(rows, b, out=result)
"""
CASE = {"op": "gemm", "dtype": "float32", "m": 640, "n": 256, "k": 512}
BUSY = "import numpy\nx = numpy.ones(2**22)\nwhile True: x += 1"


def main(runs=40, threads=1):
    os.chdir(tempfile.mkdtemp())
    Path("kernel.py").write_text(KERNEL.format(extra=0, threads=threads))
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "First"]):
        subprocess.run(["git", *words], check=True)
    busy = subprocess.Popen([sys.executable, "-c", BUSY])
    try:
        for title, extra in (("unchanged", 0), ("10% more work", 0.1)):
            Path("kernel.py").write_text(KERNEL.format(extra=extra, threads=threads))
            perfs, start = [], time.perf_counter()
            for _ in range(int(runs)):
                keys = {"kernel": "kernel.py:gemm", "baseline": "git:HEAD", "min_speedup": 0.95, "task": "perf"}
                perfs.append(runner.run(case=CASE, **keys)[0]["perf"])
            speedups = [each["speedup"] for each in perfs if "speedup" in each]
            seconds = (time.perf_counter() - start) / len(perfs)
            spread = f"{statistics.median(speedups):.3f} ({min(speedups):.3f} to {max(speedups):.3f})"
            verdicts = Counter(each.get("gate", "not tested") for each in perfs)
            print(f"{title}: {dict(verdicts)}, speed-up {spread}, {seconds:.0f} s a run")
    finally:
        busy.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
