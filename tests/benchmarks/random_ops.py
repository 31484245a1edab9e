"""The zoo of random kernels: each wrong one on ten seeds, and each right one on many.

python -m tests.benchmarks.random_ops [SEEDS_FOR_RIGHT [SEEDS_FOR_WRONG [NAME ...]]]
"""

import sys
import time

import torch

from tests.jobs import run_job
from tests.zoo import random_ops


def main(right_seeds=200, wrong_seeds=10, *names):
    torch.set_num_threads(1)
    totals = {True: [0, 0], False: [0, 0]}
    for name, case, is_right, keys in random_ops.KERNELS:
        if names and name not in names:
            continue
        seeds, start = range(int(right_seeds if is_right else wrong_seeds)), time.monotonic()
        records = [run_job(case, kernel=f"{random_ops.__name__}:{name}", seed=seed, **keys) for seed in seeds]
        misjudged = [record for record in records if record["status"] != ("pass" if is_right else "fail")]
        totals[is_right] = [totals[is_right][0] + len(misjudged), totals[is_right][1] + len(records)]
        for record in (misjudged or records)[:1]:
            seconds = (time.monotonic() - start) / len(records)
            print(f"{name}: {len(misjudged)} misjudged, {seconds:.1f} s each, seed {record['seed']}.", end=" ")
            print(record["reason"] or record["warnings"] or "", flush=True)
    print("{} of {} runs of right kernels did not pass.".format(*totals[True]))
    print("{} of {} runs of wrong kernels did not fail.".format(*totals[False]))


if __name__ == "__main__":
    main(*sys.argv[1:])
