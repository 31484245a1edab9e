"""What grad=true costs on causal attention with 8 heads, beside the forward job, and how its memory grows.

Run with: python -m tests.benchmarks.backward_cost
"""

import tempfile

from tests.benchmarks.headline import measure

CASE = "+case=attention case.batch=1 case.num_heads=8 case.num_kv_heads=8 case.causal=true"


def job(length, *words):
    with tempfile.TemporaryDirectory() as out:
        return measure(
            "-m", "runner", *CASE.split(), f"case.q_len={length}", f"case.kv_len={length}", f"out={out}", *words
        )


def main():
    for task in ("accuracy", "all"):
        (forward, _), (both, peak) = (job(2048, f"task={task}", f"grad={grad}") for grad in (False, True))
        print(f"task={task}: {both:.1f} s, forward alone {forward:.1f} s: {both / forward:.1f}×")
    print(f"peak memory at 2,048 tokens: {peak / 2**30:.2f} GiB")
    peaks = {length: job(length, "task=accuracy", "grad=true")[1] for length in (1024, 2048, 4096)}
    print("with task=accuracy: " + ", ".join(f"{peak / 2**30:.2f} GiB at {length:,}" for length, peak in peaks.items()))


if __name__ == "__main__":
    main()
