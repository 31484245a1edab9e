"""A plan of 200 shapes on three chips, from process start to exit: first with an empty compiler cache, then with it.

python -m tests.benchmarks.chips
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from runner.store.results import read_records

BATCHES = ",".join(str(4 * 2**power) for power in range(8))
LENGTHS = ",".join(str(512 * step) for step in range(1, 26))
WORDS = ["-m", "+case=qwen3_b256", "kernel=triton", f"case.batch={BATCHES}", f"case.context_len={LENGTHS}"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            out, start, peak = Path(folder, cache), time.monotonic(), 0
            command = [sys.executable, "-m", "runner", *WORDS, "task=plan", "chip=a100,h100,mi300x", f"out={out}"]
            process = psutil.Popen(command, env=os.environ | {"TRITON_CACHE_DIR": folder}, stdout=subprocess.DEVNULL)
            while process.poll() is None:
                peak = max(peak, memory_of(process))
                time.sleep(0.5)
            statuses = dict(Counter(record.status for record in read_records(out)))
            print(f"{cache}: {time.monotonic() - start:.1f} s, {peak / 2**30:.2f} GiB in all processes, {statuses}")


def memory_of(process):
    try:
        return sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True)))
    except psutil.Error:  # one has just ended
        return 0


if __name__ == "__main__":
    main()
