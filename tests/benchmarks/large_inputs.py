"""How long a 500 MB trace takes to read, and a sheet of 100,000 rows to plan.

Run with: python -m tests.benchmarks.large_inputs
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

from tests.benchmarks.headline import measure

SIZES = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 512}


def write_trace(path, nbytes):
    """A real profile of one step, repeated."""
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, intermediate_size=1024))
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
        model(torch.randint(512, (1, 64)))
    profile.export_chrome_trace(str(path))
    events = [event for event in json.loads(path.read_text())["traceEvents"] if event.get("cat") == "cpu_op"]
    with path.open("w") as file:
        file.write('{"traceEvents": [')
        while file.tell() < nbytes:
            events = [event | {"ts": event["ts"] + 1e7} for event in events]
            file.write(json.dumps(events)[1:-1] + ",\n")
        file.write("{}]}")


def write_sheet(path, rows):
    draw = random.Random(0)
    lines = (f"{m + 1},{draw.randrange(1, 9) * 512},{draw.randrange(1, 200) * 64},torch.bfloat16" for m in range(rows))
    path.write_text("\n".join(["M,N,K,dtype", *lines]))


def main():
    with tempfile.TemporaryDirectory() as folder:
        trace, sheet = Path(folder, "trace.json"), Path(folder, "sheet.csv")

        def planned(path):
            return measure("-m", "runner", f"+suite={path}", "task=plan", f"out={tempfile.mkdtemp(dir=folder)}")

        write_trace(trace, 500e6)
        seconds, peak = planned(trace)
        print(f"a 500 MB trace: {seconds:.0f} s, {peak / 2**30:.2f} GiB in all processes")
        for rows in (10_000, 100_000):
            write_sheet(sheet, rows)
            seconds, peak = planned(sheet)
            print(f"{rows:,} rows: {seconds:.0f} s, {peak / 2**30:.2f} GiB")
        write_sheet(sheet, 300_000)
        with trace.open("r+b") as file:
            file.truncate(2**32)
        for path in (sheet, trace):
            start = time.perf_counter()
            status = subprocess.run([sys.executable, "-m", "runner", f"+suite={path}"]).returncode
            print(f"{path.name} past its limit: exit status {status} after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
