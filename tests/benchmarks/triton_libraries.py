"""Triton kernels of real libraries, interpreted in bfloat16, each against a plain reference.

    python -m tests.benchmarks.triton_libraries FOLDER ... [KEY=VALUE ...]

Each folder holds one or more of the packages liger_kernel, fla, flag_gems, vllm and bitsandbytes.
The keys go to the runner.

Install them with:
pip install --no-deps --target libs liger-kernel==0.8.7 fla-core==0.6.2 einops flag-gems==5.0.2 vllm==0.35.0 \\
    bitsandbytes==0.51.0

The kernels and their launch code are unchanged, and no check is skipped. Our wrappers replace the device queries of
vLLM and FlagGems, and FlagGems' caches, so on a GPU these may offer other autotune configs.

Liger's total variation loss fails, truly: it returns float32, but sums each row in the type of its inputs. Compiled for
sm90 it sums with add.bf16. With TRITON_INTERPRET=1 and p = torch.tensor([[1, 2**-11]]).half(),
LigerTVDLossFunction.apply(p, torch.zeros_like(p)) gives 0.5000, not 0.5002.
"""

import os
import subprocess
import sys
from pathlib import Path

CASES = Path(__file__).with_name("triton_libraries_cases")
SUITES = {"liger_kernel": ["liger_kernel", "backward"], "fla": ["fla"], "flag_gems": ["flag_gems"], "vllm": ["vllm"]}
SUITES["bitsandbytes"] = ["bitsandbytes"]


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
