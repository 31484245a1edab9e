"""The verdicts on kernels that were written from public bug reports.

Run with: python -m tests.benchmarks.reported [PART OF A NAME ...]
"""

import sys
import tempfile
from collections import Counter

import runner
from tests.zoo.reported import ENTRIES


def main(names):
    judged_right, counts = Counter(), Counter()
    for entry in (each for each in ENTRIES if any(name in each["kernel"] for name in names)):
        task = {"task": "hunt", "hunt": {"failures": 1}} if entry.get("hunt") else {"task": "accuracy"}
        with tempfile.TemporaryDirectory() as out:
            [record] = runner.run(case=entry["case"], kernel=entry["kernel"], out=out, **task, **entry.get("keys", {}))
        print(f"{record['status']} {entry['kernel'].partition(':')[2]}: {record['reason']}", flush=True)
        counts[entry["right"]] += 1
        judged_right[entry["right"]] += record["status"] == ("pass" if entry["right"] else "fail")
    print(f"{judged_right[False]} of {counts[False]} wrong kernels fail")
    print(f"{judged_right[True]} of {counts[True]} right ones pass")


if __name__ == "__main__":
    main(sys.argv[1:] or [""])
