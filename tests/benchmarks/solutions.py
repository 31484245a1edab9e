"""Published Triton solutions to KernelBench, unmodified and interpreted.

    python -m tests.benchmarks.solutions KERNELBENCH SOLUTIONS [KEY=VALUE ...]

Both folders hold level1, level2 and so on, in which each file's name starts with its problem's number.
"""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.benchmarks.problems import run


def number_of(path):
    return int(re.match(r"\d+", path.name)[0])


def main(problems, solutions, *words):
    folder = Path(tempfile.mkdtemp(prefix="solutions-"))
    for path in Path(solutions).glob("level*/*.py"):
        if "@triton." in path.read_text():
            level, number = path.parent.name, number_of(path)
            [problem] = [each for each in Path(problems, level).glob("*.py") if number_of(each) == number]
            (folder / level).mkdir(exist_ok=True)
            (folder / level / problem.name).symlink_to(problem.absolute())
            (folder / f"level_{level[5:]}_problem_{number}_sample_0_kernel.py").symlink_to(path.absolute())
    records = run(folder, "fit=256KiB", "fail_fast=true", *words)
    for record in records:
        print(f"{record.case}: {record.status} in {record.seconds:.0f} s. {record.reason or ''}")
    print(dict(Counter(record.status for record in records)))


if __name__ == "__main__":
    main(*sys.argv[1:])
