"""What each way of checking makes of the zoo of references: wrong kernels caught, and false alarms on right ones.

Run with: python -m tests.benchmarks.references [backward] [SEED ...]

Our jobs end at their first failed check. The usual rules get what a usual test gives them: one standard-normal
draw, and the reference as it is written.
For a backward pass they get one random upstream gradient, and the built-in ops use their `torch` kernel as reference.
"""

import contextlib
import sys
from collections import Counter
from dataclasses import replace

import torch
from tabulate import tabulate

from runner.harness.input_set import InputSet
from runner.harness.kernel_files import load_kernel
from runner.ops.draw import RANDOM, torch_dtype
from runner.standalone.autograd import torch_vjp
from runner.standalone.backward_call import BackwardCall
from runner.workers.fork_server import ForkServer
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit
from tests.jobs import make_job, master_of, problem_of
from tests.zoo.references import specimens

RULES = ("shape-matrix", "assert_close", "allclose 1e-2")
FORWARD = [each for each in specimens() if "grad" not in each.keys]
BACKWARD = [each for each in specimens() if "grad" in each.keys]


def job_for(specimen, seed=0):
    return make_job(specimen.case, kernel=specimen.kernel, seed=seed, fail_fast=True, **specimen.keys)


def one_call(job, tensors):
    problem = problem_of(job)
    kernel = load_kernel(job, problem)
    offered = kernel.offered(()) | problem.calling.arguments
    offered |= {name: tensor.clone() for name, tensor in tensors.items()}
    specs = problem.layout.outputs
    offered |= {name: torch.empty(specs[name].dims, dtype=torch_dtype(specs[name])) for name in kernel.buffers}
    if not job.grad:
        return kernel.named_results(kernel.main.function(**kernel.arguments(offered)), offered)
    results, backward = BackwardCall(kernel, torch_vjp).forward(offered)
    return {name: each.detach().clone() for name, each in results.items()} | backward()


def usual_rules_reject(specimen, seed):
    job, plain = (job_for(each, seed) for each in (specimen, replace(specimen, kernel="default")))
    host = master_of(job)
    host.draw(InputSet(host.problem, RANDOM, 0, host.terms.arithmetic))
    found, wanted = one_call(job, host.tensors), one_call(plain, host.tensors)
    if any(each is None for each in found.values()):
        return True, True
    try:
        torch.testing.assert_close(found, wanted)
        is_close = True
    except AssertionError:
        is_close = False
    return not is_close, not all(
        torch.allclose(found[name].double(), wanted[name].double(), 1e-2, 1e-2) for name in wanted
    )


def main(zoo, seeds):
    rejected, runs = {True: Counter(), False: Counter()}, Counter()
    with contextlib.closing(ForkServer()) as server, Pool(server, 2, 600) as pool:
        for seed in seeds:
            by_id = {job_for(each, seed).id: each for each in zoo}
            assert len(by_id) == len(zoo)
            for request, record in pool.map(Request("run", job_for(each, seed)) for each in zoo):
                specimen, status = by_id[request.job.id], "crash" if isinstance(record, WorkerExit) else record.status
                # A wrong kernel counts as caught only if it is named as wrong.
                ours = status != "pass" if specimen.right else status == "fail"
                if ours == specimen.right:
                    print(f"seed {seed}: {specimen.name} is {status}: {getattr(record, 'reason', '')}", flush=True)
                runs[specimen.right] += 1
                rejected[specimen.right].update(
                    dict(zip(RULES, map(int, (ours, *usual_rules_reject(specimen, seed))), strict=True))
                )
            print(f"seed {seed} is done", flush=True)
    references = len({each.name.partition("/")[0] for each in zoo})
    counts = [len({each.kernel for each in zoo if each.right == right}) for right in (False, True)]
    print(f"{references} references, {counts[0]} wrong and {counts[1]} right kernels")
    titles = {False: "wrong: caught", True: "right: false alarms"}
    rows = [[title, runs[right], *(rejected[right][rule] for rule in RULES)] for right, title in titles.items()]
    print(tabulate(rows, ["", "runs", *RULES], "pipe"))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(
        BACKWARD if "backward" in sys.argv else FORWARD, [int(each) for each in sys.argv if each.isdigit()] or range(10)
    )
