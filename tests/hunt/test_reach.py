"""Which shapes a hunt reaches, and what it then claims."""

import itertools
import subprocess
import sys

import pytest
import torch

from runner.core.errors import counted
from runner.core.job import HuntSettings
from runner.hunt.candidates import Candidates
from runner.hunt.space import Space, tensors_past_32_bits
from runner.hunt.strategies import Strategies
from runner.opspec.live_part import live_part
from tests.conftest import environment
from tests.hunt.test_hunt import RIGHT, UNTIL_FOUND, run_script
from tests.jobs import as_trial, make_job
from tests.zoo.references.backward import WithBackward

NORM = {"reference": "tests.zoo.references.norms:rms_norm", "dtype": "bf16", "rows": 4, "width": 64, "eps": 1e-6}
NORM["inputs"] = {"x": ["rows", "width"], "weight": ["width"]}


def arguments_for(case):
    shape = make_job(case).shape
    return Space(shape, HuntSettings(60, 1), None), shape, 0, 60


def shapes_of(case, strategy, count=100):
    [found] = [each for each in Strategies(*arguments_for(case)).all if each.name == strategy]
    return list(filter(None, itertools.islice(found.shapes, count)))


def test_named_options_come_first_and_are_untried_until_they_have_a_verdict():
    candidates = Candidates(*arguments_for("attention"))
    options = {"causal", "window", "bias", "return_lse", "layout", "scale", "softcap", "alibi", "sinks", "kv_dtype"}
    first = [candidates.next() for _ in options]
    assert {strategy.name for _, strategy in first} == options
    for shape, strategy in first:
        candidates.note(shape, strategy, 1.0, has_verdict=strategy.name != "window")
    untried = candidates.untried()
    assert "window" in untried and "causal" not in untried and "pages past 2^31" not in untried


def test_the_smallest_sizes_come_before_all_costly_ones():
    candidates = Candidates(*arguments_for(NORM))
    assert {(each.rows, each.width) for each, _ in (candidates.next() for _ in range(4))} == {
        (1, 64),
        (2, 64),
        (4, 1),
        (4, 2),
    }


def test_sizes_of_real_models_come_in_pairs():
    pairs = [(shape.head_dim, shape.block_size) for shape in shapes_of("paged_decode", "sizes of real models", 200)]
    assert (256, 16) in pairs[:30] and set(itertools.product((64, 128, 256), (1, 16, 32, 64))) <= set(pairs)


def test_grids_have_more_tiles_than_a_chip_has_cores():
    assert any(
        (each.m // 256) * (each.n // 256) > 256 and each.m % 256 for each in shapes_of("gemm", "grids of many tiles", 4)
    )


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("gemm", "a b out"),
        ("attention", "q k v out"),
        ("paged_mqa_logits", "out"),
        ("grouped_gemm", "b out"),
        (NORM, "x"),
    ],
    ids=lambda each: each if isinstance(each, str) else "own",
)
def test_each_tensor_passes_32_bits_while_little_of_it_is_drawn(case, names):
    shapes = shapes_of(case, "inputs and results past 2^31")
    in_elements = {name for shape in shapes for name, size in tensors_past_32_bits(shape).items() if "elements" in size}
    assert in_elements >= set(names.split())
    assert all(sum(spec.nbytes for spec in live_part(shape).shape.tensors().values()) <= 2**24 for shape in shapes)


def wraps_at_a_row(x, weight, eps, limit=2**20):
    out = torch.empty_like(x)
    out[-128:] = torch.nn.functional.rms_norm(x[-128:] * (len(x) <= limit), weight.shape, weight, eps)
    return out


@pytest.mark.parametrize(("rows", "status"), [(2**20, "pass"), (2**20 + 1, "fail")])
def test_only_the_last_rows_of_a_huge_shape_are_judged(isolated, rows, status):
    job = make_job(NORM | {"rows": rows, "width": 1024}, kernel=f"{__name__}:wraps_at_a_row")
    assert isolated(as_trial(job, seconds=0, is_one_call=True))["status"] == status


def test_a_reference_whose_rows_depend_on_each_other_gets_no_huge_shape(isolated):
    case = {
        "reference": f"{__name__}:centred",
        "dtype": "bf16",
        "rows": 2**22,
        "width": 64,
        "inputs": {"x": ["rows", "width"]},
    }
    record = isolated(as_trial(make_job(case), seconds=0, is_one_call=True))
    assert record["blame"] == "reference" and "rows depend on each other" in record["reason"]


def centred(x):
    return x - x.mean(0)


DROPS_FAR_STORES = """
from backends.common.torch_mqa import paged_mqa_logits

def f(q, k_cache, k_scale, weights, block_table, context_lens, out):
    rows = len(q) if out.nbytes <= LIMIT else len(q) - 1
    paged_mqa_logits(q, k_cache, k_scale, weights, block_table, context_lens.tolist()[:rows], out)
"""


@pytest.mark.slow
def test_a_fault_past_32_bits_is_named_and_has_a_repro(cli, write):
    write("k.py", DROPS_FAR_STORES.replace("LIMIT", "2**31"))
    case = [
        "+case=paged_mqa_logits",
        "case.context_len=3",
        "case.block_size=4096",
        "case.num_heads=1",
        "case.head_dim=1",
    ]
    fixed = "batch,next_n,num_heads,head_dim,block_size,context_len,num_blocks,max_model_len"
    bounds = ["case.max_model_len=100000000", f"hunt.fix=[{fixed}]"]
    result = cli(*case, *bounds, "kernel=k.py:f", *UNTIL_FOUND)
    [failure] = result.records[0]["hunt"]["failures"]
    assert "out has more than 2^31 bytes" in failure["boundary"] and "never written" in failure["reason"]

    def script():
        command = [sys.executable, result.folder / failure["repro"]]
        return subprocess.run(command, env=environment(), capture_output=True, text=True)

    assert "AssertionError: out[" in script().stderr
    write("k.py", DROPS_FAR_STORES.replace("LIMIT", "2**62"))
    assert script().returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "boundary"),
    [
        ("len(a) > 8 and b.shape[1] < 300", "fails from m 9 and at n 1; m 8 passes; n 513 passes;"),
        ("len(a) % 16 == 8", "fails at m 8; m 7 and 16 and 513 pass;"),
    ],
)
def test_a_boundary_claims_only_what_was_tried(cli, write, wrong, boundary):
    write("k.py", f"def f(a, b):\n    a = a * (1 + ({wrong}))\n{RIGHT}")
    [record] = cli("+case=gemm", "case.m=4", "case.n=4", "case.k=2", "kernel=k.py:f", *UNTIL_FOUND).records
    assert record["hunt"]["failures"][0]["boundary"].startswith(boundary)


@pytest.mark.slow
def test_a_wrong_gain_under_a_wide_budget_has_a_repro(cli, write):
    write("k.py", f"def f(a, b):\n    a = a * 0.9\n{RIGHT}")
    result = cli("+case=gemm", "kernel=k.py:f", "precision=fp8", "hunt.fix=[m,n,k]", *UNTIL_FOUND)
    [failure] = result.records[0]["hunt"]["failures"]
    assert "in its gain" in run_script(result, failure).stderr


@pytest.mark.slow
def test_a_hunt_passes_with_what_was_not_reached(cli, write):
    slows_down = "seen.add((a.shape, b.shape)); time.sleep(0.1 * (len(seen) > 20))"
    write("k.py", f"import time\nseen = set()\ndef f(a, b):\n    {slows_down}\n{RIGHT}")
    result = cli("+case=gemm", "kernel=k.py:f", "task=hunt", "hunt.seconds=6", "workers=1")
    untried = result.records[0]["hunt"]["untried"]
    assert untried and f"pass ({counted(len(untried), 'kind')} of shape not reached)" in result.out


def norm_by_last_rows(x, weight, eps, limit):
    """It works only on the last rows, so that a huge shape costs little."""

    def backward(grad, out, x, weight):
        grad_x, rows = torch.empty_like(x), x[-128:].detach().requires_grad_()
        with torch.enable_grad():
            out = torch.nn.functional.rms_norm(
                rows.float(), weight.shape, (wide := weight.float().requires_grad_()), eps
            )
            grad_x[-128:], grad_weight = torch.autograd.grad(out, (rows, wide), grad[-128:].float())
        grad_x[limit:] = 0
        return grad_x, grad_weight

    return WithBackward.apply(lambda x, weight: wraps_at_a_row(x, weight, eps, 2**30), backward, x, weight)


def right_backward(x, weight, eps):
    return norm_by_last_rows(x, weight, eps, len(x))


def backward_wraps(x, weight, eps):
    return norm_by_last_rows(x, weight, eps, len(x) - 1)


def made_weight(width):
    return {"weight": torch.rand(width) + 1}


@pytest.mark.parametrize(("kernel", "status"), [("right_backward", "pass"), ("backward_wraps", "fail")])
def test_a_huge_shape_may_have_made_inputs_and_a_backward_pass(isolated, kernel, status):
    case = NORM | {"make": f"{__name__}:made_weight"}
    assert shapes_of(case, "inputs and results past 2^31")
    job = make_job(case | {"rows": 2**18, "width": 1024}, kernel=f"{__name__}:{kernel}", grad=True)
    record = isolated(as_trial(job, seconds=0, is_one_call=True))
    assert record["status"] == status, record["reason"]


def stores_with_offsets_of(dtype, k, v, k_cache, v_cache, slots):
    offsets = (slots[slots >= 0] * k[0].numel()).to(dtype).long() % k_cache.numel()
    for new, cache in ((k, k_cache), (v, v_cache)):
        cache.view(-1, *k.shape[1:])[offsets // k[0].numel()] = new[slots >= 0]


def stores_with_64_bits(k, v, k_cache, v_cache, slots):
    stores_with_offsets_of(torch.int64, k, v, k_cache, v_cache, slots)


def stores_with_32_bits(k, v, k_cache, v_cache, slots):
    stores_with_offsets_of(torch.int32, k, v, k_cache, v_cache, slots)


@pytest.mark.parametrize(("kernel", "status"), [("stores_with_64_bits", "pass"), ("stores_with_32_bits", "fail")])
def test_a_cache_is_written_past_32_bits(isolated, kernel, status):
    shape = shapes_of("kv_cache_write", "pages past 2^31")[0]
    assert "elements" in tensors_past_32_bits(shape)["k_cache"]
    record = isolated(as_trial(make_job("kv_cache_write", shape.fields(), kernel=f"{__name__}:{kernel}"), seconds=5))
    assert record["status"] == status, record["reason"]


def last_queries_only(q, k, v, scale):
    out = torch.empty_like(q)
    wide = (each.float() for each in (q[:, :, -128:], k, v))
    out[:, :, -128:] = torch.nn.functional.scaled_dot_product_attention(*wide, scale=scale)
    return out


def test_attention_passes_32_bits_along_its_queries(isolated):
    long = [shape for shape in shapes_of("attention", "inputs and results past 2^31") if shape.q_len > 2**16]
    assert long and all(live_part(shape).field == "q_len" for shape in long)
    job = make_job("attention", long[0].fields(), kernel=f"{__name__}:last_queries_only")
    record = isolated(as_trial(job, seconds=0, is_one_call=True))
    assert record["status"] == "pass", record["reason"]
