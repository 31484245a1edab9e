"""Wrong kernels that a plain test passes, and right ones that it fails."""

import math
import os
import warnings

import pytest
import torch

from tests.jobs import make_job, run_job
from tests.zoo.registry import beyond, fresh_memory
from tests.zoo.reported import ENTRIES

HERE = "tests.accuracy.test_verdicts"
SEEDS = range(int(os.environ.get("VERDICT_SEEDS", "1")))
DECODE = {"batch": 4, "context_len": 150}


def product(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def decode(q, k_cache, v_cache, block_table, context_lens, scale, extra=0, head=None, rescale=True, first=0):
    rows, size, heads = [], k_cache.shape[1], torch.arange(q.shape[1])
    read = heads % k_cache.shape[2] if head else heads // (len(heads) // k_cache.shape[2])
    for query, pages, length in zip(q.float(), block_table.long(), context_lens.tolist(), strict=True):
        top, total, sums = torch.full((len(heads), 1), -1e30), 0, 0
        for keys in torch.arange(first, length + extra).split(32):
            k, v = (cache[pages[keys // size], keys % size][:, read].float() for cache in (k_cache, v_cache))
            scores = torch.einsum("hd,nhd->hn", query, k) * scale
            before, top = top, torch.maximum(top, scores.amax(1, keepdim=True))
            weights, shrink = (scores - top).exp(), (before - top).exp()
            total = total * shrink + weights.sum(1, keepdim=True)
            sums = sums * (shrink if rescale else 1) + torch.einsum("hn,nhd->hd", weights, v)
        rows.append(sums / total)
    return torch.stack(rows).to(q.dtype)


def scaled_wrongly(q, k_cache, v_cache, block_table, context_lens, scale, factor=1.0, gain=1.0, offset=0.0):
    return decode(q, k_cache, v_cache, block_table, context_lens, scale * factor) * gain + offset


def in_fp8(q, k_cache, v_cache, block_table, context_lens, scale):
    rounded = (each.to(torch.float8_e4m3fn).to(q.dtype) for each in (q, k_cache, v_cache))
    return decode(*rounded, block_table, context_lens, scale)


def gemm_in_fp8(a, b, gain=1.0):
    return product(*(each.to(torch.float8_e4m3fn).to(a.dtype) for each in (a, b))) * gain


def longest_length_for_all(q, k_cache, v_cache, block_table, context_lens, scale):
    return decode(q, k_cache, v_cache, block_table, context_lens * 0 + context_lens.max(), scale)


def masks_only_the_scores(q, k_cache, v_cache, block_table, context_lens, cu_q_lens, scale, window):
    """For one new token in each sequence. It loads all keys, and gives those behind the window no weight."""
    rows = []
    for query, pages, length in zip(q.float(), block_table.long(), context_lens.tolist(), strict=True):
        k, v = (cache[pages].flatten(0, 1)[:length, 0].float() for cache in (k_cache, v_cache))
        scores = (query @ k.T * scale).masked_fill(torch.arange(length) < length - window, -torch.inf)
        rows.append(scores.softmax(-1) @ v)
    return torch.stack(rows).to(q.dtype)


_KEPT = {}


def keeps_the_first_sizes(a, b, group_sizes):
    sizes = _KEPT.setdefault(len(a), group_sizes.tolist())
    return torch.cat([product(rows, own) for rows, own in zip(a.split(sizes), b, strict=True)])


def short_in_one_corner(a, b):
    out = product(a, b)
    out[-1, -1] = product(a[-1, :-1], b[:-1, -1])
    return out


def writes_past_what_it_prepared(a, packed):
    beyond(packed, after=1)[-1] = 0
    return product(a, packed.T)


writes_past_what_it_prepared.prepare = lambda b: {"packed": b.T.contiguous()}


class Later(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise AssertionError("the result was read")


def puts_the_work_off(a, b):
    return torch.Tensor._make_wrapper_subclass(Later, (len(a), b.shape[1]), dtype=a.dtype)


def adds_into_empty_memory(a, b):
    out = fresh_memory(len(a), b.shape[1]).to(a.dtype)
    return out.add_(product(a, b))


def finite_mask(q, k, v, scale, causal, hidden=-1e6, gain=1.0):
    k, v = (each.float().repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q.float() @ k.mT * scale
    return ((scores + torch.full_like(scores, hidden).triu(1)).softmax(-1) @ v * gain).to(q.dtype)


def verdict(case, kernel, fields=None, **keys):
    options = {f"options.{name}": value for name, value in keys.pop("options", {}).items()}
    return run_job(case, fields, kernel=f"{HERE}:{kernel}", **options, **keys)


WINDOW = {"batch": 2, "q_len": 1, "num_kv_heads": 1, "context_len": 100, "window": 40}
WRONG = [
    ("gemm", "short_in_one_corner", {"m": 129, "n": 129, "k": 4096}, "needles", "row 128, column 128"),
    ("paged_decode", "longest_length_for_all", DECODE, "lengths", "shorter than declared"),
    ("grouped_gemm", "keeps_the_first_sizes", {"group_sizes": [16, 48, 32, 32]}, "lengths", "neighbour"),
    ("ragged_paged_attention", "masks_only_the_scores", WINDOW, "nan_padding", "tolerate=edge"),
    ("gemm", "writes_past_what_it_prepared", {}, "guard_bands", "packed (from prepare)"),
    ("gemm", "puts_the_work_off", {}, "result_type", "not a finished tensor"),
    ("gemm", "adds_into_empty_memory", {}, "poisoned_output", "torch.empty"),
]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("case", "kernel", "fields", "check", "says"), WRONG, ids=[each[1] for each in WRONG])
def test_a_wrong_kernel_fails(case, kernel, fields, check, says, seed):
    record = verdict(case, kernel, fields, seed=seed)
    assert record["accuracy"]["failed_checks"] == [check] and says in record["reason"], record["reason"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"factor": math.log(2)}, "the scale is 0.69 of the right one"),
        ({"factor": 1.25}, "the scale is 1.25 of the right one"),
        ({"gain": 0.9}, "uniformly 0.90× the right values"),
        ({"offset": 0.03}, "an offset"),
    ],
)
def test_a_wide_budget_admits_no_error_with_a_direction(options, says, seed):
    record = verdict("paged_decode", "scaled_wrongly", DECODE, options=options, precision="fp8", seed=seed)
    assert record["status"] == "fail" and says in record["reason"], record["reason"]
    assert "precision=" not in verdict("paged_decode", "scaled_wrongly", DECODE, options=options, seed=seed)["reason"]


@pytest.mark.parametrize("seed", SEEDS)
def test_real_fp8_noise_is_advised_and_admitted(seed):
    assert "declare precision=fp8" in verdict("gemm", "gemm_in_fp8", seed=seed)["reason"]
    assert verdict("paged_decode", "in_fp8", DECODE, precision="fp8", seed=seed)["status"] == "pass"
    for sizes in ({}, {"m": 1, "k": 3}, {"m": 40, "n": 1, "k": 1}):
        assert verdict("gemm", "gemm_in_fp8", sizes, precision="fp8", seed=seed)["status"] == "pass"
    assert verdict("gemm", "gemm_in_fp8", options={"gain": 0.93}, precision="fp8", seed=seed)["status"] == "fail"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"extra": -1}, "the last key left out"),
        ({"first": 1}, "the first key left out"),
        ({"extra": 1}, "one key too many at the end"),
        ({"head": "modulo"}, "KV head h % num_kv_heads"),
        ({"rescale": False}, "not rescaled when the maximum rises, in tiles of 32 keys"),
    ],
)
def test_a_usual_mistake_is_named(options, says):
    reason = verdict("paged_decode", "decode", DECODE, options=options)["reason"]
    assert says in reason and "only heads" not in reason


CAUSAL = {"causal": True, "batch": 1, "q_len": 64, "kv_len": 64}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fault_at_the_edge_is_told_from_an_ordinary_one(seed):
    edge = verdict("attention", "finite_mask", CAUSAL, options={"hidden": -5e4}, seed=seed)
    assert (edge["status"], edge["accuracy"]["severity"]) == ("fail", "edge")
    assert "right with logits up to 44,000 in size, and wrong at 54,000" in edge["reason"]
    assert "tolerate=edge or skip_checks=[masked_keys]" in edge["reason"]
    for options in ({"hidden": -1e3}, {"gain": 1.02}):
        record = verdict("attention", "finite_mask", CAUSAL, options=options, tolerate="edge", seed=seed)
        assert (record["status"], record["accuracy"]["severity"]) == ("fail", "ordinary")


def test_a_tolerated_kernel_is_timed_and_the_table_says_so(cli):
    words = ["+case=attention", "case.causal=true", f"kernel={HERE}:finite_mask", "options.hidden=-5e4"]
    result = cli("-m", *words, "tolerate=null,edge")
    strict, tolerant = result.latest
    assert "fail (edge)" in result.out and "pass (edge tolerated)" in result.out
    assert strict["perf"] is None and tolerant["perf"]["median_ms"] > 0 and tolerant["accuracy"]["budget_share"] < 1
    assert tolerant["accuracy"]["tolerated"] == ["masked_keys"] and "Tolerated masked_keys" in tolerant["warnings"][0]


def test_the_inputs_after_the_first_are_probed_too():
    [entry] = [each for each in ENTRIES if each["kernel"].endswith("grouped_topk_zero_fill")]
    assert "all inputs but the first" in run_job(entry["case"], kernel=entry["kernel"])["reason"]


def test_fail_fast_ends_at_the_first_failed_check():
    slow, fast = (verdict("gemm", "gemm_in_fp8", fail_fast=each)["accuracy"] for each in (False, True))
    assert fast["failed_checks"] == ["random"] and fast["calls"] == 1 and len(slow["failed_checks"]) > 1


def test_a_crash_names_the_kernels_line(cli, write):
    write("k.py", "import ctypes\ndef f(a, b):\n    ctypes.string_at(b.data_ptr() + b.nbytes + 2**20, 2)\n")
    assert "after the end of b, at k.py:3" in cli("+case=gemm", "kernel=k.py:f").records[0]["reason"]


def settings():
    return (
        *(
            torch.get_default_dtype(),
            torch.is_grad_enabled(),
            torch.is_autocast_enabled("cpu"),
            torch.get_num_threads(),
        ),
        *(torch.get_float32_matmul_precision(), torch.backends.cuda.math_sdp_enabled(), torch.empty(0).device),
        *(os.getcwd(), dict(os.environ), os.sched_getaffinity(0), list(warnings.filters), 1e-310 * 1 > 0),
    )


def changes_everything(a, b):
    _KEPT.setdefault("seen", []).append(torch.get_default_dtype())
    with torch.autocast("cpu", enabled=False):
        out = (a.double() @ b.double()).float()
    torch.set_default_dtype(torch.bfloat16)
    torch.set_default_device("meta")
    torch.set_grad_enabled(False)
    torch.set_autocast_enabled("cpu", True)
    torch.set_num_threads(3)
    torch.set_float32_matmul_precision("medium")
    torch.backends.cuda.enable_math_sdp(False)
    torch.set_flush_denormal(True)
    os.chdir("/")
    os.environ["LEFT_BY_A_KERNEL"] = "1"
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    warnings.simplefilter("error")
    return out


def test_a_kernel_keeps_its_settings_to_itself():
    before = settings()
    for _ in range(2):
        _KEPT["seen"] = []
        record = verdict("gemm", "changes_everything", dtype="float32", task="all", **{"perf.seconds": 0.01})
        assert record["status"] == "pass", record["reason"]
        assert _KEPT["seen"][:2] == [torch.float32, torch.bfloat16] and settings() == before


def test_what_a_file_sets_on_import_holds_for_its_kernel_alone(isolated, tmp_path):
    (tmp_path / "k.py").write_text(
        "import torch\ntorch.set_default_dtype(torch.bfloat16)\n"
        "def f(q, k, v, scale):\n"
        "    assert torch.get_default_dtype() == torch.bfloat16\n"
        "    return torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=scale, enable_gqa=True)\n"
    )
    for kv_len in (515, 130):
        job = make_job("attention", {"q_len": 17, "kv_len": kv_len}, dtype="float32", kernel=f"{tmp_path}/k.py:f")
        assert isolated(job)["status"] == "pass"
