"""The references, the costs and the budget, over random shapes."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.numerics.formats import Arithmetic
from runner.numerics.judge import judge
from runner.ops.draw import RANDOM, Draw
from runner.ops.matmul import reference as product_reference
from tests import jobs
from tests.jobs import make_job, run_job
from tests.zoo.ragged_parts import DEFINITIONS

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
dtypes = st.sampled_from(["bf16", "fp16", "fp32"])
scales = st.sampled_from([None, None, 1.0, 1e-4, -0.3, 0.0, 20.0])


@st.composite
def heads(draw):
    groups = draw(st.integers(1, 3))
    sizes = {"batch": draw(st.integers(1, 3)), "head_dim": draw(st.sampled_from([1, 3, 16, 40]))}
    return sizes | {"num_kv_heads": groups, "num_heads": groups * draw(st.integers(1, 3)), "scale": draw(scales)}


@st.composite
def cases(draw):
    op = draw(st.sampled_from(["paged_decode", "attention", "gemm", "grouped_gemm", "paged_mqa_logits"]))
    fields = {"dtype": draw(dtypes), "out_dtype": draw(st.none() | dtypes), "strided": draw(st.booleans())}
    if op.endswith("gemm"):
        fields |= {name: draw(st.integers(1, 70)) for name in "mnk"}
        if op == "grouped_gemm":
            sizes = draw(st.lists(st.integers(0, 9), min_size=1, max_size=5))
            fields |= {"m": sum(sizes), "num_groups": len(sizes), "group_sizes": draw(st.sampled_from([sizes, None]))}
        return op, fields
    fields |= draw(heads())
    if op == "paged_mqa_logits":
        fields = {name: value for name, value in fields.items() if name not in ("scale", "num_kv_heads")}
        fields["next_n"] = draw(st.integers(1, 4))
    if op.startswith("paged"):
        lengths = st.lists(st.integers(0, 70), min_size=fields["batch"], max_size=fields["batch"])
        return op, fields | {"block_size": draw(st.integers(1, 17)), "context_len": draw(lengths), "max_model_len": 80}
    flags = {name: draw(st.booleans()) for name in ("causal", "bias", "return_lse")}
    lengths = {"q_len": draw(st.integers(1, 12)), "kv_len": draw(st.integers(0, 40))}
    return op, fields | flags | lengths | {
        "window": draw(st.none() | st.integers(1, 9)),
        "layout": draw(st.sampled_from(["HND", "NHD"])),
    }


def loaded(job, probe=RANDOM, number=1):
    return jobs.loaded(job, probe, number)


def one_row(query, keys, values, scale, bias=0.0):
    """Straight from the definition, with exact sums."""
    scores = np.array([math.fsum(query * key) for key in keys]) * scale + bias
    lse = np.logaddexp.reduce(scores)
    return sum(math.exp(score - lse) * value for score, value in zip(scores, values, strict=True)), lse


def by_definition(shape, tensors):
    """The results, one element or row at a time, and the multiply-adds that it took."""
    x = {
        name: tensor.double().numpy() if tensor.is_floating_point() else tensor.numpy()
        for name, tensor in tensors.items()
    }
    out = np.zeros(shape.outputs()["out"].dims)
    if shape.op.name.endswith("gemm"):
        weights = (
            x["b"][np.repeat(np.arange(len(x["b"])), x["group_sizes"])] if "group_sizes" in x else [x["b"]] * shape.m
        )
        for row, column in np.ndindex(out.shape):
            out[row, column] = math.fsum(x["a"][row] * weights[row][:, column])
        return {"out": out}, out.size * shape.k
    if shape.op.name == "paged_mqa_logits":
        for b, t, j in np.ndindex(out.shape):
            slot = x["block_table"][b, j // shape.block_size], j % shape.block_size
            logit = math.fsum(
                w * max(0, q @ x["k_cache"][slot]) for w, q in zip(x["weights"][b, t], x["q"][b, t], strict=True)
            )
            out[b, t, j] = logit * x["k_scale"][slot] if j <= x["context_lens"][b] - shape.next_n + t else np.nan
        return {"out": out}, int(x["context_lens"].sum()) * x["q"][0].size
    work, group = 0, shape.num_heads // shape.num_kv_heads
    if shape.op.name == "paged_decode":
        for b, h in np.ndindex(out.shape[:2]):
            slots = [
                (x["block_table"][b, j // shape.block_size], j % shape.block_size, h // group)
                for j in range(x["context_lens"][b])
            ]
            work += 2 * len(slots) * shape.head_dim
            if slots:
                out[b, h] = one_row(
                    x["q"][b, h],
                    [x["k_cache"][s] for s in slots],
                    [x["v_cache"][s] for s in slots],
                    shape.softmax_scale,
                )[0]
        return {"out": out}, work
    q, k, v, target = (
        array.swapaxes(1, 2) if shape.layout == "NHD" else array for array in (x["q"], x["k"], x["v"], out)
    )
    lse = np.full(q.shape[:3], np.nan)
    for b, h, i in np.ndindex(lse.shape):
        p = shape.kv_len - shape.q_len + i
        seen = [
            j
            for j in range(shape.kv_len)
            if (j <= p or not shape.causal) and (not shape.window or j > p - shape.window)
        ]
        work += 2 * len(seen) * shape.head_dim
        if seen:
            bias = x["bias"][b, h, i, seen] if shape.bias else 0.0
            target[b, h, i], lse[b, h, i] = one_row(
                q[b, h, i], k[b, h // group, seen], v[b, h // group, seen], shape.softmax_scale, bias
            )
    return {"out": out, "lse": lse}, work


@quick
@given(cases(), st.booleans())
def test_references_and_flops_follow_the_definition(case, tiny_tiles):
    job = make_job(*case)
    with pytest.MonkeyPatch.context() as patch:
        if tiny_tiles:
            for target in ("softmax_reference", "dense", "paged_decode", "paged_mqa_logits"):
                patch.setattr(f"runner.ops.attention.{target}.TILE", 50)
            patch.setattr(product_reference, "TILE", 16)
            patch.setattr(product_reference, "DEPTH", 16)
        host = loaded(job)
    defined, work = by_definition(job.shape, host.tensors)
    assert job.shape.flops() == 2 * work
    for name, expected in host.current.expected.items():
        value = expected.value if expected.judged is None else expected.value.where(expected.judged, np.nan)
        np.testing.assert_allclose(value.numpy(), defined[name], rtol=1e-10, atol=1e-11)


@quick
@given(cases(), st.booleans())
def test_every_probe_is_representable_and_mirrors(case, blended):
    job = make_job(*case)
    problem = jobs.problem_of(job)
    arithmetic = Arithmetic.of(job.shape.dtype, job.shape.result_dtype)
    for probe in problem.inputs.probes(arithmetic, blended):
        host = loaded(job, probe)
        host.negate()
        expected = host.current.expected
        rounded = {
            name: each.value.to(getattr(torch, job.shape.outputs()[name].dtype)) for name, each in expected.items()
        }
        assert all(tensor.float().isfinite().all() for tensor in host.tensors.values()), probe
        assert judge(rounded, problem.reference.answer(host.tensors, arithmetic, "cpu").expected).right, probe


@pytest.mark.slow
@quick
@given(cases(), st.integers(0, 1000))
def test_the_torch_kernels_pass_everywhere(case, seed):
    record = run_job(*case, seed=seed)
    assert record["status"] == "pass", record["reason"]


@quick
@given(st.integers(1, 2**17), st.sampled_from(["bf16", "fp16"]), st.data())
def test_one_lost_key_exceeds_the_budget_wherever_it_is(length, dtype, data):
    job = make_job(
        "attention",
        {
            "dtype": dtype,
            "batch": 1,
            "num_heads": 1,
            "num_kv_heads": 1,
            "head_dim": 32,
            "q_len": 1,
            "kv_len": length + 1,
        },
    )
    lost = data.draw(st.integers(0, length))
    arithmetic = Arithmetic.of(job.shape.dtype, job.shape.dtype)
    probes = [each for each in jobs.problem_of(job).inputs.probes(arithmetic, False) if each.check == "needles"]
    host = loaded(job, probes[lost // 32 % len(probes)])
    q, k, v = (host.tensors[name].double() for name in "qkv")
    scores = q @ k.mT * job.shape.softmax_scale
    assert judge({"out": (scores.softmax(-1) @ v).to(getattr(torch, job.shape.dtype))}, host.current.expected).right
    scores[..., lost] = -torch.inf
    assert not judge({"out": scores.softmax(-1) @ v}, host.current.expected).right


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize("kernel", ["normalised_half_weights", "every_rounding_at_once"])
def test_the_budget_holds_at_128k_keys(dtype, kernel):
    fields = {
        "dtype": dtype,
        "batch": 1,
        "num_heads": 2,
        "num_kv_heads": 1,
        "head_dim": 32,
        "block_size": 128,
        "context_len": 2**17,
    }
    record = run_job(
        "paged_decode", fields, kernel=f"tests.zoo.right_attention:{kernel}", skip_checks=["needles", "repeat"]
    )
    assert record["status"] == "pass", record["reason"]


def test_pages_drawn_from_the_pool_are_distinct_and_normal():
    cache = torch.empty(40000, 4, 1, 16, dtype=torch.bfloat16)
    Draw(RANDOM, Arithmetic.of("bfloat16", "bfloat16"), seed=0, number=0).fill_normal(cache)
    assert len(cache.view(torch.int16).flatten(1).unique(dim=0)) == len(cache)
    assert abs(float(cache.float().mean())) < 0.01 and abs(float(cache.float().std()) - 1) < 0.01


def test_inputs_follow_the_seed_and_pages_are_shuffled():
    first, same, other = (loaded(make_job("paged_decode", seed=seed)).tensors for seed in (1, 1, 2))
    assert all(first[name].equal(same[name]) for name in first) and not first["q"].equal(other["q"])
    table = first["block_table"].flatten()
    assert len(table.unique()) == len(table) and not table.equal(table.sort().values)


@st.composite
def ragged_cases(draw):
    op = draw(st.sampled_from(list(DEFINITIONS)))
    lengths = draw(st.lists(st.integers(0, 40), min_size=1, max_size=3))
    fields = {
        "batch": len(lengths),
        "context_len": lengths,
        "q_len": [draw(st.integers(0, min(5, n))) for n in lengths],
    }
    fields |= {
        "block_size": draw(st.integers(1, 17)),
        "num_heads": 4,
        "scale": draw(scales),
        "strided": draw(st.booleans()),
    }
    fields |= {"window": draw(st.integers(1, 9)), "top_k": draw(st.integers(1, 30)), "normalize": draw(st.booleans())}
    return op, fields | {"dtype": draw(dtypes), "head_dim": draw(st.sampled_from([128, 256]))}


@quick
@given(ragged_cases())
def test_the_ragged_references_follow_the_definition(case):
    job = make_job(*case)
    host = loaded(job)
    defined = DEFINITIONS[job.shape.op.name](**job.shape.arguments() | host.tensors, wide=torch.float64)
    for expected, value in zip(
        host.current.expected.values(), defined if isinstance(defined, tuple) else [defined], strict=False
    ):
        torch.testing.assert_close(expected.value, value, rtol=1e-9, atol=1e-10)


@pytest.mark.slow
@quick
@given(ragged_cases())
def test_the_ragged_torch_kernels_pass_everywhere(case):
    record = run_job(*case)
    assert record["status"] == "pass", record["reason"]


@quick
@given(ragged_cases())
def test_ragged_costs_count_the_pairs_that_are_seen(case):
    shape = make_job(*case).shape
    seen = [
        length - back
        for new, length in zip(shape.spelt_out("q_len"), shape.spelt_out("context_len"), strict=True)
        for back in range(new)
    ]
    most = shape.values.get("window") or shape.values.get("top_k") or math.inf
    assert shape.pairs == sum(min(most, count) for count in seen)
