"""The zoo of the LLM ops, on several seeds. It prints each wrong verdict, and the totals.

python -m tests.benchmarks.llm_ops [--seeds 0:10] [NAME]
"""

import argparse
from collections import Counter

from tests.jobs import run_job
from tests.zoo.llm_ops.registry import specimens


def fault_in_verdict(specimen, seed=0):
    record = run_job(specimen.op, specimen.fields, kernel=specimen.kernel, seed=seed)
    is_due = record["status"] == ("pass" if specimen.words is None else "fail")
    if is_due and (seed or (specimen.words or "") in str(record["reason"]) + str(record["accuracy"]["failures"])):
        return None
    return f"{record['status']}: {record['reason']}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("name", nargs="?", default="")
    parser.add_argument("--seeds", default="0:10")
    flags, counts = parser.parse_args(), Counter()
    for seed in range(*map(int, flags.seeds.split(":"))):
        for specimen in (each for each in specimens() if flags.name in each.name):
            if fault := fault_in_verdict(specimen, seed):
                print(f"seed {seed}, {specimen.name}: {fault}", flush=True)
            counts["right" if specimen.words is None else "wrong", not fault] += 1
    for kind, due in (("wrong", "caught"), ("right", "passed")):
        print(f"{kind}: {counts[kind, True]} of {counts[kind, True] + counts[kind, False]} {due}")
