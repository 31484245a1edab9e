"""The zoo of references on one seed, and the built-in ops' right kernels under plain references."""

import pkgutil
from inspect import signature

import pytest
import torch

from runner.execution.executor import Executor
from runner.numerics.derived import Derived
from runner.ops.draw import RANDOM, Draw
from runner.ops.general_probes import FREE, general_probes, probed
from tests.benchmarks.references import BACKWARD, FORWARD, job_for
from tests.numerics.checking import arithmetic_of, as_written, copies, fault, named, wrapped
from tests.zoo import parts, registry

pytestmark = pytest.mark.slow


def test_the_zoo_is_large_enough():
    found = FORWARD
    assert len({each.case["reference"] for each in found}) >= 20
    assert len({each.kernel for each in found if each.right}) >= 50
    assert len({each.kernel for each in found if not each.right}) >= 80
    assert len({each.kernel for each in BACKWARD if each.right}) >= 15
    assert len({each.kernel for each in BACKWARD if not each.right}) >= 30


@pytest.mark.parametrize("specimen", FORWARD + BACKWARD, ids=lambda each: each.name)
def test_every_wrong_kernel_is_caught_and_no_right_one(specimen):
    record = Executor().run(job_for(specimen))
    assert record.status == ("pass" if specimen.right else "fail"), record.reason


def gemm(draw, m=64, n=64, k=512, out_dtype=None, **_):
    def reference(a, b):
        return a.float() @ b.float() if out_dtype else a @ b

    return reference, {"a": (m, k), "b": (k, n)}, {}


def grouped_gemm(draw, n, group_sizes=(30, 0, 34), **_):
    def reference(a, b):
        return parts.by_group(a, b, sizes, torch.matmul)

    sizes = torch.tensor(group_sizes)
    return reference, {"a": (sum(group_sizes), 256), "b": (len(sizes), 256, n)}, {"group_sizes": sizes}


def attention(draw, q_len, kv_len, head_dim=64, causal=False, window=None, return_lse=False, layout="HND", **more):
    def reference(q, k, v, bias=0):
        if layout == "NHD":
            q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        scores, mask = parts.scores_of(q, k, head_dim**-0.5) + bias, parts.visible(q, k, causal, window)
        out = parts.finish(scores, mask, q, v)
        if return_lse:
            return out, scores.masked_fill(~mask, -torch.inf).logsumexp(-1)
        return out.transpose(1, 2) if layout == "NHD" else out

    def dims(heads, length):
        return (1, length, heads, head_dim) if layout == "NHD" else (1, heads, length, head_dim)

    shapes = {"q": dims(4, q_len), "k": dims(2, kv_len), "v": dims(2, kv_len)}
    if more.get("bias"):
        shapes["bias"] = (1, 4, q_len, kv_len)
    fields = {"causal": causal, "window": window, "return_lse": return_lse, "layout": layout}
    return reference, shapes, fields | {"scale": head_dim**-0.5}


def paged_decode(draw, context_len=(200, 77), head_dim=64, scale=None, **_):
    def reference(q, k_cache, v_cache):
        return parts.decode(q, k_cache, v_cache, **fields)

    lengths = torch.tensor(context_len).reshape(-1)
    pages = -(-int(lengths.max()) // 16)
    table = draw.randperm(len(lengths) * pages).view(-1, pages)
    fields = {"block_table": table, "context_lens": lengths, "scale": scale or head_dim**-0.5}
    cache = (table.numel(), 16, 1, head_dim)
    return reference, {"q": (len(lengths), 4, head_dim), "k_cache": cache, "v_cache": cache}, fields


OPS = {op.__name__: op for op in (gemm, grouped_gemm, attention, paged_decode)}
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def _called(kernel, values, like):
    values = values | {"out": torch.empty_like(like), "scratch": lambda size: torch.empty(size, dtype=torch.uint8)}
    if hasattr(kernel, "prepare"):
        values |= kernel.prepare(values["b"])
    result = kernel(**{name: values[name] for name in signature(kernel).parameters})
    return named(values["out"] if "out" in signature(kernel).parameters else result)


@pytest.mark.parametrize(
    "specimen", [each for each in registry.specimens("right") if each.case in OPS], ids=lambda each: each.name
)
def test_right_products_and_attention_pass_under_plain_references(specimen):
    dtype = DTYPES[specimen.fields.get("dtype", "bf16")]
    arithmetic, judged = arithmetic_of(dtype), 0
    for number, probe in enumerate([RANDOM, *general_probes({"x": FREE, "y": FREE})]):
        draw = Draw(probe, arithmetic, 0, number)
        reference, shapes, fields = OPS[specimen.case](draw, **specimen.fields)
        tensors = {name: draw.randn(*shape).to(dtype) for name, shape in shapes.items()}
        probe.apply(probed(tensors, dict.fromkeys(tensors, FREE)), draw)
        derived = Derived(wrapped(reference), tensors, arithmetic, 0)
        out = next(iter(as_written(wrapped(reference), tensors).values()))
        if out.isfinite().all():
            results = _called(pkgutil.resolve_name(specimen.kernel), copies(tensors) | fields, out)
            assert fault(derived, results, tensors) is None, probe.note
            judged += 1
    assert judged >= 9
