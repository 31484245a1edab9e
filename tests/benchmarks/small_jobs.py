"""A small job from a cold start, beside importing torch; and how many shapes a hunt tries in a minute.

Run with: python -m tests.benchmarks.small_jobs [start] [hunt]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import runner

ROUNDS = 5
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
CASES = {
    "paged_decode": ["+case=paged_decode"],
    "a norm with its own reference": [f"+case={EXAMPLES}/norm.yaml", f"kernel={EXAMPLES}/my_norm.py:fused"],
}


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def start():
    for name, words in CASES.items():
        pairs = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as out:
                pairs.append(
                    (seconds("-m", "runner", *words, "task=accuracy", f"out={out}"), seconds("-c", "import torch"))
                )
        ours, bare = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name}: {ours:.2f} s, importing torch {bare:.2f} s: {ours / bare:.2f}×", flush=True)


def hunt():
    for name, words in CASES.items():
        with tempfile.TemporaryDirectory() as out:
            [record] = runner.run(words, task="hunt", out=out)
        print(f"{name}: {record['status']}, {record['hunt']['tried']} shapes in a minute", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("start", "hunt"):
        {"start": start, "hunt": hunt}[part]()
