"""Whether times stay true or get a mark beside busy processes, and whether checking slows down there.

Run with: python -m tests.benchmarks.busy_machine [times] [checking] [--runs N]
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner.store.results import read_records

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
TIMED = ["-m", "+case=gemm", "case.m=64,256,1024", "kernel=my_gemms.py:split_k", "baseline=default"]
CHECKED = ["-m", "+case=rms_norm,softmax,layer_norm", "case.rows=64", "case.width=2048", "task=accuracy"]
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


@contextlib.contextmanager
def busy_processes(count):
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run(words, variables):
    """The records, and the seconds from the process's start to its exit."""
    with tempfile.TemporaryDirectory() as out:
        line, start = [sys.executable, "-m", "runner", *words, f"out={out}"], time.perf_counter()
        subprocess.run(line, cwd=EXAMPLES, env=os.environ | variables, check=True, capture_output=True)
        return read_records(Path(out)), time.perf_counter() - start


def times(runs):
    for title, variables in (("all threads", {}), ("one thread", ONE_THREAD)):
        idle = [record for _ in range(3) for record in run(TIMED, variables)[0]]
        print(f"{title}, idle: {sum(bool(each.perf.busy) for each in idle)} of {len(idle)} times are marked busy")
        usual_ms = {
            record.id: statistics.median(each.perf.median_ms for each in idle if each.id == record.id)
            for record in idle
        }
        for count in (1, 4):
            with busy_processes(count):
                records = [record for _ in range(runs) for record in run(TIMED, variables)[0]]
            ratios = [each.perf.median_ms / usual_ms[each.id] for each in records if not each.perf.busy]
            spread = f", from {min(ratios):.2f} to {max(ratios):.2f}× their idle time" if ratios else ""
            leaked = sum(bool(each.perf.busy and each.perf.speedup) for each in records)
            print(
                f"{title}, beside {count}: {len(ratios)} of {len(records)} times are not marked busy{spread}; "
                f"{leaked} marked ones have a speed-up",
                flush=True,
            )


def checking(runs):
    with busy_processes(4):
        pairs = [(run(CHECKED, {})[1], run(CHECKED, ONE_THREAD)[1]) for _ in range(runs)]
    usual, single = map(statistics.median, zip(*pairs, strict=True))
    print(f"checking beside 4: {usual:.1f} s, and {single:.1f} s on one thread: {usual / single:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["times", "checking"])
    parser.add_argument("--runs", type=int, default=10)
    flags = parser.parse_args()
    for part in flags.parts:
        {"times": times, "checking": checking}[part](flags.runs)
