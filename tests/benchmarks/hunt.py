"""How long a hunt takes to find and shrink each lurking fault, how many shapes it tries, and its false alarms.

Run with: python -m tests.benchmarks.hunt [wrong] [torch] [right] [--seconds 60] [--only WORD]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner.core.job import as_override
from tests.jobs import OPS
from tests.zoo.lurking import LURKING
from tests.zoo.registry import specimens


def hunt(folder, case, kernel, fields, *words):
    overrides = [f"case.{name}={as_override(value)}" for name, value in fields.items()]
    command = ["-m", "runner", f"+case={case}", f"kernel={kernel}", "task=hunt", f"out={folder}", *overrides, *words]
    start = time.perf_counter()
    subprocess.run([sys.executable, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return json.loads(Path(folder, "results.jsonl").read_text()), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["wrong", "torch", "right"])
    parser.add_argument("--seconds", default=60)
    parser.add_argument("--only", default="")
    flags = parser.parse_args()
    limit = f"hunt.seconds={flags.seconds}"

    for lurker in [each for each in LURKING if "wrong" in flags.parts and flags.only in each.name]:
        with tempfile.TemporaryDirectory() as folder:
            record, seconds = hunt(folder, lurker.case, lurker.kernel, lurker.fields, limit, "hunt.failures=1")
            found = record["hunt"]["smallest"] or {}
            script = record["hunt"]["repro"] and subprocess.run(
                [sys.executable, Path(folder, record["hunt"]["repro"])], capture_output=True
            )
        verdict = "exact" if lurker.is_smallest(found) else f"not exact: {found}"
        shown = "its repro fails" if script and script.returncode else "NO WORKING REPRO"
        print(f"{lurker.kind} {lurker.name}: {seconds:.0f} s, {verdict}, {shown}. {record['reason']}", flush=True)

    sound = {f"torch {op}": (op, "default", {}) for op in OPS if "torch" in flags.parts}
    sound |= {
        each.kernel: (each.case, each.kernel, each.fields)
        for each in reversed(specimens("right"))
        if "right" in flags.parts
    }
    for name in [name for name in sound if flags.only in name]:
        with tempfile.TemporaryDirectory() as folder:
            record, seconds = hunt(folder, *sound[name], limit)
        reasons = [f"{each['smallest']} {each['reason']}" for each in record["hunt"]["failures"]]
        print(f"{name}: {record['status']}, {record['hunt']['tried']} shapes in {seconds:.0f} s", *reasons, flush=True)


if __name__ == "__main__":
    main()
