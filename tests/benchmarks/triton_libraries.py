"""Triton kernels of real libraries, in bfloat16, each against a plain reference.

    python -m tests.benchmarks.triton_libraries FOLDER ... [KEY=VALUE ...]

Each folder holds one or more of the packages liger_kernel, fla, flag_gems, vllm, sglang and bitsandbytes. The keys go
to the runner. Without any, the kernels are interpreted, and every other launch goes without the race check, to show
its cost. With `task=plan chip=a100,h100,mi300x` they are compiled.

Install them with:
pip install --no-deps --target libs liger-kernel==0.8.7 fla-core==0.6.2 einops flag-gems==5.0.2 sqlalchemy \\
    vllm==0.35.0 sglang==1.0.1 bitsandbytes==0.51.0

The kernels and their launch code are unchanged, and no check is skipped.

Liger's total variation loss fails, truly: it returns float32, but sums each row in the type of its inputs. Compiled for
sm90 it sums with add.bf16. With TRITON_INTERPRET=1 and p = torch.tensor([[1, 2**-11]]).half(),
LigerTVDLossFunction.apply(p, torch.zeros_like(p)) gives 0.5000, not 0.5002.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from backends.cpu.backend import CpuBackend
from runner.store.results import read_records

CASES = Path(__file__).with_name("triton_libraries_cases")
SUITES = {name: [name] for name in ("fla", "flag_gems", "vllm", "sglang", "bitsandbytes")}
SUITES["liger_kernel"] = ["liger_kernel", "backward"]


class TimedCpu(CpuBackend):
    def open(self):
        from backends.triton import stand_in_kernel

        interpret, counts = stand_in_kernel.interpret, Counter()

        def timed(function, grid, arguments, finds_races):
            key = function.fn.__module__, function.fn.__name__, "x".join(map(str, grid))
            counts[key] += 1
            finds_races, start = finds_races and counts[key] % 2 == 1, time.thread_time()
            race = interpret(function, grid, arguments, finds_races)
            with open(os.environ["LAUNCH_TIMES"], "a") as file:
                print(*key, int(finds_races), time.thread_time() - start, file=file)
            return race

        stand_in_kernel.interpret = timed


def print_cost_of_races(times):
    seconds = defaultdict(lambda: ([], []))
    for *key, finds_races, taken in map(str.split, times.read_text().splitlines()):
        seconds[tuple(key)][int(finds_races)].append(float(taken))
    medians = {key: list(map(statistics.median, both)) for key, both in seconds.items() if min(map(len, both)) > 3}
    ratios = {key: checked / plain for key, (plain, checked) in medians.items()}
    plain, checked = map(sum, zip(*medians.values(), strict=True))
    worst = max(ratios, key=ratios.get)
    print(f"{len({key[:2] for key in seconds})} kernels were interpreted.")
    print(f"The race check takes {checked / plain:.2f}× in all, and at most {ratios[worst]:.2f}×, for {worst[1]}.")


def main(words):
    keys, folders = [word for word in words if "=" in word], [Path(word).resolve() for word in words if "=" not in word]
    suites = [
        name for package in SUITES if any((each / package).is_dir() for each in folders) for name in SUITES[package]
    ]
    if not suites:
        sys.exit(__doc__)
    path, work = (
        os.pathsep.join([*map(str, folders), str(CASES.parents[2])]),
        Path(tempfile.mkdtemp(prefix="libraries-")),
    )
    keys = keys or ["--config-dir", str(CASES), "backend=timed_cpu", "interpret=true"]
    compiled = defaultdict(set)
    for suite in suites:
        command = [sys.executable, "-m", "runner", "-m", f"+suite={CASES / suite}.yaml", f"out={work / suite}", *keys]
        env = os.environ | {"PYTHONPATH": path, "LAUNCH_TIMES": str(work / "times")}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        if done.returncode == 2:
            sys.exit(done.stderr)
        records = read_records(work / suite)
        print(f"{suite}: {dict(Counter(record.status for record in records))}", flush=True)
        for record in records:
            if record.status not in ("pass", "planned"):
                print(f"  {record.case} {record.chip or ''} {record.status}: {record.reason}", flush=True)
            elif record.chip:
                compiled[record.chip] |= {(suite, launch.name) for launch in record.plan.launches}
    for chip, kernels in compiled.items():
        print(f"{len(kernels)} kernels compile for the {chip}, and fit.")
    if (work / "times").exists():
        print_cost_of_races(work / "times")


if __name__ == "__main__":
    main(sys.argv[1:])
