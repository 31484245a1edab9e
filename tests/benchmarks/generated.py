"""Our verdicts on kernels that a program has made from each reference, by one change each.

    python -m tests.benchmarks.generated [development|held_out|all] [--match REGEX] [--wrong N] [--right N]

A changed kernel counts as wrong if float64 shows it off by over four of the result's ulps on some input of a pool.
A hash of the name holds a third of the references out. The method was developed on the others.

With --large, each kernel that got its due verdict runs again with an input of four million elements or more. That
leaves out the references that loop over their rows or are too slow, and the ops whose budgets are derived by hand.
"""

import argparse
import itertools
import multiprocessing
import re
import signal
import zlib
from collections import Counter
from functools import partial

import torch
from tabulate import tabulate

from runner.core.errors import ReferenceFault
from runner.standalone.backward_call import NoBackward
from tests.generated.kernels import Family
from tests.jobs import OPS
from tests.zoo.references import specimens

# The dtype and whether it is the backward pass, for each reference.
VARIANTS = (("bfloat16", False), ("float32", False), ("bfloat16", True), ("float16", True))
LARGE, MOST_FLOPS, MOST_SECONDS = 2**22, 1e9, 30


def cases():
    found = {op: op for op in OPS}
    for each in specimens():
        if "reference" in each.case:
            found.setdefault(f"zoo/{each.case['reference'].rpartition(':')[2]}", each.case)
    return found


def is_held_out(name):
    return zlib.crc32(name.encode()) % 3 == 0


def verdicts(flags, task):
    """Gives the kind of each kernel, whether it is right, and whether our verdict is."""
    name, case, dtype, grad = task
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    title = f"{name} {dtype}{' backward' if grad else ''}"
    try:
        family = Family(case, {"dtype": dtype}, grad)
    except (NoBackward, NotImplementedError, ReferenceFault, AssertionError):  # the op has no such variant
        return []
    if grad and family.written:
        return []
    changes, sizes = family.changes(), family.large_sizes(LARGE, MOST_FLOPS) if flags.large else None
    if flags.large and not sizes:
        return []
    chosen = list(itertools.islice((each for each in changes if each.is_right), flags.right))
    chosen += itertools.islice((each for each in changes if not each.is_right and family.counts(each)), flags.wrong)
    found = []
    for change in chosen:
        record = family.record(change, seed=flags.seed)
        if sizes:
            if record["status"] != ("pass" if change.is_right else "fail"):
                continue
            signal.alarm(MOST_SECONDS)
            record = family.record(change, sizes=sizes, seed=flags.seed)
            if not signal.alarm(0):
                print(f"{title} is left out, as a job took over {MOST_SECONDS} s", flush=True)
                break
        # A wrong kernel counts as caught only if it is named as wrong.
        found.append((change.kind, change.is_right, record["status"] == ("pass" if change.is_right else "fail")))
        if not found[-1][2]:
            print(f"{title}, {change} is {record['status']}: {record['reason']}", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("part", nargs="?", default="all", choices=["development", "held_out", "all"])
    parser.add_argument("--match", default="", help="of the reference's name, its dtype and `backward`")
    parser.add_argument("--large", action="store_true")
    for flag, default in (("wrong", 14), ("right", 4), ("seed", 0)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    flags = parser.parse_args()
    tasks = [
        (name, case, dtype, grad)
        for (name, case), (dtype, grad) in itertools.product(cases().items(), VARIANTS)
        if flags.part == "all" or is_held_out(name) == (flags.part == "held_out")
        if re.search(flags.match, f"{name} {dtype}{' backward' if grad else ''}")
    ]
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=8) as workers:
        counts = Counter(itertools.chain.from_iterable(workers.imap_unordered(partial(verdicts, flags), tasks)))
    for is_right, due in ((False, "caught"), (True, "passed")):
        kinds = sorted({kind for kind, own, _ in counts if own == is_right})
        rows = [[kind, sum(counts[kind, is_right, ok] for ok in (0, 1)), counts[kind, is_right, 1]] for kind in kinds]
        rows.append(["all", sum(row[1] for row in rows), sum(row[2] for row in rows)])
        print(tabulate(rows, ["right" if is_right else "wrong", "kernels", due], "pipe"), end="\n\n")


if __name__ == "__main__":
    main()
