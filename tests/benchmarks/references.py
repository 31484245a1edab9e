"""What each way of checking makes of the zoo of references: wrong kernels caught, and false alarms on right ones.

Run with: python -m tests.benchmarks.references [SEED ...]

The usual rules get what a usual test gives them: one standard-normal draw, and the reference as it is written.
"""

import contextlib
import sys
from collections import Counter

import torch
from tabulate import tabulate

from runner.core.kernel import offered_by
from runner.harness.kernel_files import load_kernel
from runner.inputs.definition import definition_of
from runner.inputs.draw import RANDOM, Draw, torch_dtype
from runner.inputs.plain_reference import PlainReference
from runner.numerics.formats import Arithmetic
from runner.tasks.execute import Executor
from runner.workers.fork_server import ForkServer
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit
from tests.jobs import make_job
from tests.zoo.references import specimens

RULES = ("shape-matrix", "assert_close", "allclose 1e-2")
FORWARD = [each for each in specimens() if "grad" not in each.keys]


def job_for(specimen, seed=0):
    return make_job(specimen.case, kernel=specimen.kernel, seed=seed, **specimen.keys)


def usual_rules_reject(job):
    job = Executor().observed(job)
    shape, kernel = job.shape, load_kernel(job)
    tensors = {name: torch.empty(spec.dims, dtype=torch_dtype(spec)) for name, spec in shape.inputs().items()}
    definition_of(shape.spec).fill(shape, tensors, Draw(RANDOM, Arithmetic.of(shape.dtype, shape.dtype), job.seed, 0))
    wanted = PlainReference(shape.spec).caller(shape)({name: tensor.clone() for name, tensor in tensors.items()})
    returned = kernel.main.function(**kernel.arguments(offered_by(job) | shape.settings() | tensors))
    found = kernel.named_results(returned, tensors)
    try:
        torch.testing.assert_close(found, wanted)
        is_close = True
    except AssertionError:
        is_close = False
    return not is_close, not all(
        torch.allclose(found[name].double(), wanted[name].double(), 1e-2, 1e-2) for name in wanted
    )


def main(seeds):
    rejected, runs = {True: Counter(), False: Counter()}, Counter()
    with contextlib.closing(ForkServer()) as server, Pool(server, 2, 600) as pool:
        for seed in seeds:
            by_id = {job_for(each, seed).id: each for each in FORWARD}
            assert len(by_id) == len(FORWARD)
            for request, record in pool.map(Request("run", job_for(each, seed)) for each in FORWARD):
                specimen, status = by_id[request.job.id], "crash" if isinstance(record, WorkerExit) else record.status
                # A wrong kernel counts as caught only if it is named as wrong.
                ours = status != "pass" if specimen.right else status == "fail"
                if ours == specimen.right:
                    print(f"seed {seed}: {specimen.name} is {status}: {getattr(record, 'reason', '')}", flush=True)
                runs[specimen.right] += 1
                rejected[specimen.right].update(
                    dict(zip(RULES, map(int, (ours, *usual_rules_reject(request.job))), strict=True))
                )
            print(f"seed {seed} is done", flush=True)
    references = len({each.case["reference"] for each in FORWARD})
    counts = [len({each.kernel for each in FORWARD if each.right == right}) for right in (False, True)]
    print(f"{references} references, {counts[0]} wrong and {counts[1]} right kernels")
    titles = {False: "wrong: caught", True: "right: false alarms"}
    rows = [[title, runs[right], *(rejected[right][rule] for rule in RULES)] for right, title in titles.items()]
    print(tabulate(rows, ["", "runs", *RULES], "pipe"))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(list(map(int, sys.argv[1:])) or range(10))
