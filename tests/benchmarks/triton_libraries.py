"""Triton kernels of real libraries, interpreted in bfloat16, each against a plain reference.

    python -m tests.benchmarks.triton_libraries FOLDER ... [KEY=VALUE ...]

Each folder holds one or more of the packages liger_kernel, fla, flag_gems and vllm. The keys go to the runner.
"""

import os
import subprocess
import sys
from pathlib import Path

CASES = Path(__file__).with_name("triton_libraries_cases")
SUITES = {"liger_kernel": ["liger_kernel", "backward"], "fla": ["fla"], "flag_gems": ["flag_gems"], "vllm": ["vllm"]}


def main(words):
    keys, folders = [word for word in words if "=" in word], [Path(word).resolve() for word in words if "=" not in word]
    suites = [
        name for package in SUITES if any((each / package).is_dir() for each in folders) for name in SUITES[package]
    ]
    if not suites:
        sys.exit(__doc__)
    path = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))
    for suite in suites:
        print(f"\n{suite}", flush=True)
        command = [sys.executable, "-m", "runner", f"+suite={CASES / suite}.yaml", "interpret=true", *keys]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=False)


if __name__ == "__main__":
    main(sys.argv[1:])
