"""What each way of checking makes of the zoo: wrong kernels caught, and false alarms on right ones.

Run with: python -m tests.benchmarks.zoo

The two usual rules get what a usual script gives them: one standard-normal draw, finite values in
unused slots, contiguous tensors and one call. Both are held against our float64 reference.
"""

import contextlib
import multiprocessing
from collections import Counter

import torch
from tabulate import tabulate

from runner.harness.kernel_files import load_kernel
from runner.numerics.bits import bits
from runner.workers.fork_server import ForkServer
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit
from tests.accuracy.test_zoo import RIGHT, WRONG, job_for
from tests.jobs import loaded
from tests.zoo.parts import by_group, decode, mqa_logits, spread, visible
from tests.zoo.ragged_parts import DEFINITIONS
from tests.zoo.registry import KINDS

RULES = ("shape-matrix", "allclose 1e-2", "twice the plain error")
SLACK = 2**14


def plain(shape, x):
    """The op in the case's own dtype, which flash-attention's rule takes its yardstick from."""
    if shape.op.name == "gemm":
        return x["a"] @ x["b"]
    if shape.op.name == "grouped_gemm":
        return by_group(x["a"], x["b"], x["group_sizes"], torch.matmul)
    if shape.op.name == "paged_mqa_logits":
        return mqa_logits(**x)
    if shape.op.name in DEFINITIONS:
        defined = DEFINITIONS[shape.op.name](**shape.arguments() | x, wide=getattr(torch, shape.dtype))
        return defined[0] if isinstance(defined, tuple) else defined
    scale = shape.softmax_scale
    if shape.op.name == "paged_decode":
        return decode(**x, scale=scale, attend=lambda q, k, v, scale: torch.softmax(q * scale @ k.mT, -1) @ v)
    arrange = (lambda tensor: tensor.transpose(1, 2)) if shape.layout == "NHD" else (lambda tensor: tensor)
    q, k, v = (arrange(x[name]) for name in "qkv")
    scores = q * scale @ spread(q, k).mT + x.get("bias", 0)
    weights = scores.masked_fill(~visible(q, k, shape.causal, shape.window), -torch.inf).softmax(-1).nan_to_num(0)
    return arrange(weights @ spread(q, v))


def unjudged(expected):
    return torch.tensor(False) if expected.judged is None else ~expected.judged


def roomy(tensor):
    """A copy with zeros around it, as in an allocator's block, so that an overrun goes unnoticed but harms nothing."""
    return tensor.new_zeros(tensor.numel() + 2 * SLACK)[SLACK:-SLACK].view(tensor.shape).copy_(tensor)


def usual_rules_reject(job):
    shape, host_inputs = job.shape, loaded(job)
    kernel = load_kernel(job, host_inputs.problem)
    for name, unused in host_inputs.problem.inputs.padding(host_inputs.tensors).items():
        tensor = host_inputs.tensors[name]
        if tensor.is_floating_point():
            bits(tensor)[unused] = bits(torch.randn(tensor.shape).to(tensor.dtype))[unused]
    expected = host_inputs.current.expected
    offered = (
        kernel.offered(()) | shape.arguments() | {name: roomy(tensor) for name, tensor in host_inputs.tensors.items()}
    )
    offered["out"] = roomy(torch.zeros_like(expected["out"].value, dtype=getattr(torch, shape.result_dtype)))
    offered["scratch"] = lambda count: roomy(torch.zeros(count, dtype=torch.uint8))
    returned = kernel.main.function(**kernel.arguments(offered))
    results = list(returned) if isinstance(returned, tuple) else [returned]
    if "out" in kernel.names:
        results[0] = offered["out"]

    close = all(
        bool((torch.isclose(found.double(), each.value, 1e-2, 1e-2) | unjudged(each)).all())
        for found, each in zip(results, expected.values(), strict=False)
    )
    error, yardstick = (
        (found - expected["out"].value).masked_fill(unjudged(expected["out"]), 0).abs().max()
        for found in (results[0], plain(shape, host_inputs.tensors))
    )
    return not close, not error <= 2 * yardstick + 1e-5


def verdicts(jobs, server):
    """For each job, whether each rule rejects it. Kernels keep state, so each job has a fresh process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.accuracy.test_zoo"])
    with context.Pool(1, maxtasksperchild=1) as processes:
        usual = processes.map(usual_rules_reject, jobs, chunksize=1)
    with Pool(server, 1, 600) as pool:
        answers = [answer for _, answer in pool.map(Request("run", job) for job in jobs)]
    return [
        (isinstance(answer, WorkerExit) or answer.status != "pass", *rest)
        for answer, rest in zip(answers, usual, strict=True)
    ]


def main():
    with contextlib.closing(ForkServer()) as server:
        caught = verdicts([job_for(each) for each in WRONG], server)
        alarms = verdicts([job_for(each, seed=seed) for each in RIGHT for seed in range(20)], server)
    rows = []
    for kind, count in sorted(Counter(each.kind for each in WRONG).items()):
        of_kind = [verdict for verdict, each in zip(caught, WRONG, strict=True) if each.kind == kind]
        rows.append([KINDS[kind], count, *map(sum, zip(*of_kind, strict=True))])
    rows.append(["all wrong: caught", len(caught), *map(sum, zip(*caught, strict=True))])
    rows.append(["all right: false alarms", len(alarms), *map(sum, zip(*alarms, strict=True))])
    print(f"{len({each.kernel for each in WRONG})} wrong kernels, {len({each.kernel for each in RIGHT})} right ones")
    print(tabulate(rows, ["", "runs", *RULES], "pipe"))


if __name__ == "__main__":
    main()
