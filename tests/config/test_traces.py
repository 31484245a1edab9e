"""Traces of torch.profiler as suites."""

import gzip
import json
import re

import pytest
import torch
import transformers

from runner.importers.traces import events, trace_suite
from runner.importers.traces.server_operators import server_operators
from runner.ops.files.op_files import op_named
from runner.reading.library import Library
from runner.reading.values import listed

pytestmark = pytest.mark.usefixtures("in_empty_folder")

SIZES = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 1, "vocab_size": 512}


def operator(name, start, length, dims=(), dtype="c10::BFloat16"):
    """In place of an argument's dims there may be its value, as text."""
    args = {"Input Dims": [[] if isinstance(each, str) else each for each in dims], "Input type": [dtype] * len(dims)}
    args["Concrete Inputs"] = [each if isinstance(each, str) else "" for each in dims]
    return {"ph": "X", "cat": "cpu_op", "name": name, "pid": 1, "tid": 1, "ts": start, "dur": length, "args": args}


def launch(start, length, number):
    common = {"ph": "X", "pid": 1, "args": {"correlation": number}}
    return [
        common | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "tid": 1, "ts": start, "dur": 1},
        common | {"cat": "kernel", "name": f"kernel_{number}", "tid": 7, "ts": 900 + start, "dur": length},
    ]


def linear(start):
    outer = operator("aten::linear", start, 40, [[2, 4, 16], [32, 16], []])
    return [outer, operator("aten::mm", start + 5, 30, [[8, 16], [16, 32]])]


EVENTS = [*linear(0), *linear(50), operator("my::scan", 100, 20, [[4]])]
TRACE = json.dumps({"traceEvents": EVENTS})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json", TRACE),
        ("t.json.gz", gzip.compress(TRACE.encode())),
        ("t.json", "\ufeff" + json.dumps(EVENTS[::-1])),
        ("t.json", TRACE.replace("{", '{"host": "é", ', 1).encode("cp1252")),
        ("t.json", re.sub(r"\b(\d+)\b", r'"\1"', TRACE)),
    ],
    ids=["plain", "packed", "a bare list in another order", "a byte that is not UTF-8", "numbers as text"],
)
def test_nested_operators_count_once(cli, write, name, content):
    write(name, content)
    run = cli(f"+suite={name}", "task=plan")
    [record] = run.records
    assert (record["op"], record["calls"], *map(record["shape"].get, "mnk")) == ("gemm", 2, 8, 32, 16)
    assert "cover 80.0% of the operator time" in run.out and "my::scan 20.0%" in run.out


def test_with_a_device_the_time_is_that_of_its_kernels(cli, write):
    write("t.json", json.dumps({"traceEvents": [*EVENTS, *launch(10, 5, 1), *launch(60, 5, 2), *launch(105, 30, 3)]}))
    assert "cover 25.0% of the operators' device time" in cli("+suite=t.json", "task=plan").out


def test_kernels_that_no_operator_launched_are_told_from_operators_that_are_left_out(cli, write):
    write("t.json", json.dumps({"traceEvents": [*EVENTS, *launch(10, 10, 1), *launch(500, 30, 2)]}))
    said = " ".join(cli("+suite=t.json", "task=plan").out.split())
    assert (
        "cover 100.0% of the operators'" in said and "75.0% of the device's time is in kernels that no operator" in said
    )


FP8, Q, K, PAGES = "c10::Float8_e4m3fn", [6, 8, 64], [6, 2, 64], [99, 16, 2, 64]
BF16 = "c10::BFloat16"


@pytest.mark.parametrize(
    ("name", "dims", "dtype", "expected"),
    [
        ("aiter::add_rmsnorm", [*[[2, 3, 64]] * 4, [64], "1e-05"], BF16, {"rows": 6, "width": 64, "eps": 1e-5}),
        ("sgl_kernel::silu_and_mul", [[6, 32], [6, 64]], BF16, {"op": "gated_activation", "width": 32}),
        (
            "_C::rotary_embedding",
            [[6], [6, 512], K, "64", [4096, 32], "False"],
            BF16,
            {"num_heads": 8, "num_kv_heads": 2, "rotary_dim": 32, "style": "interleaved"},
        ),
        ("_C_cache_ops::reshape_and_cache_flash", [K, K, PAGES, PAGES], BF16, {"block_size": 16, "num_kv_heads": 2}),
        (
            "aiter::mha_batch_prefill",
            [Q, PAGES, PAGES, [3], [3], [9], "3", "40", "0.", "0.125", "0.", "False", "True", "-1"],
            BF16,
            {"batch": 2, "q_len": 3, "context_len": 40, "num_kv_heads": 2},
        ),
        (
            "vllm::fused_experts",
            [[6, 64], [8, 96, 64], [8, 64, 48], [6, 2]],
            BF16,
            {"op": "fused_moe", "num_experts": 8, "intermediate": 48, "top_k": 2},
        ),
        ("aten::baddbmm", [[4, 8, 8], [4, 8, 16], [4, 16, 8], "0", "1"], BF16, {"batch_count": 4, "k": 16}),
        ("aten::_int_mm", [[32, 16], [16, 8]], "signed char", {"format": "int8", "n": 8}),
        (
            "aten::_scaled_mm_v2",
            [[32, 16], [16, 48], [[32, 1]], "[1]", "[0]", [[1, 48]], "[1]", "[0]", [], "15"],
            FP8,
            {"op": "scaled_gemm", "granularity": "token", "n": 48},
        ),
        ("aten::_scaled_grouped_mm", [[32, 16], [4, 16, 48]], FP8, {"m": 8, "n": 48, "calls": 4}),
        ("aten::embedding", [[5000, 8], [2, 3]], BF16, {"weight_shape": [5000, 8], "bytes": 2 * 96 + 48}),
    ],
)
def test_an_operator_becomes_its_case(cli, write, name, dims, dtype, expected):
    write("t.json", json.dumps([operator(name, 0, 5, dims, dtype)]))
    [record] = cli("+suite=t.json", "task=plan").records
    assert record["status"] == "planned" and (record | record["plan"] | record["shape"]).items() >= expected.items()


def test_an_engines_attention_says_what_a_trace_lacks_and_its_cache_write_is_a_case_too(cli, write):
    attention = operator("vllm::unified_attention_with_output", 0, 50, [Q, K, K, Q])
    write(
        "t.json", json.dumps([attention, operator("_C_cache_ops::reshape_and_cache_flash", 5, 9, [K, K, PAGES, PAGES])])
    )
    run = cli("+suite=t.json", "task=plan")
    assert {record["op"] for record in run.records} == {"varlen_attention", "kv_cache_write"}
    assert "a trace lacks the lengths of the sequences" in " ".join(run.out.split())


def test_each_entry_of_the_table_sets_only_fields_of_its_op():
    for entry in server_operators().values():
        names = [name.lstrip("*") for each in entry.arguments for name in listed(each)]
        own = {name for name in (*names, *entry.fields) if not name.startswith("_")}
        fields = op_named(Library(), entry.op).fields
        assert {name for name, each in fields.items() if each.required} - {"dtype"} <= own <= fields.keys(), entry


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_real_profile_is_covered_and_runs(cli, family):
    config = transformers.AutoConfig.for_model(family, **SIZES, intermediate_size=1024, bos_token_id=0, eos_token_id=0)
    model, ids = transformers.AutoModelForCausalLM.from_config(config).eval(), torch.randint(512, (1, 64))
    with torch.no_grad():
        model(ids)
        with torch.profiler.profile(record_shapes=True) as profile:
            model(ids)
    profile.export_chrome_trace("t.json.gz")
    run = cli("+suite=t.json.gz", "task=accuracy")
    assert run.status == 0 and set(run.statuses) == {"pass"} and re.search(r"cover \d+\.\d% of the operator", run.out)
    products = [(each["calls"], each["shape"]) for each in run.latest if each["op"] == "gemm"]
    weights = [each for name, each in model.named_parameters(remove_duplicate=False) if not re.search("w.e|emb", name)]
    expected = sum(each.numel() for each in weights if each.ndim == 2)
    assert sum(calls * shape["n"] * shape["k"] for calls, shape in products if shape["k"] > 1) == expected


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (TRACE[:-40], "cut off"),
        (gzip.compress(TRACE.encode())[:-30], "cut off"),
        ('{"hidden_size": 8}', "no trace of torch's operators"),
        ("[1, 2]", "+model= a model's config"),
        ("m,n,k", "not JSON"),
        (json.dumps([operator("aten::mm", 0, 1)]), "no shapes. Record one with torch.profiler.profile(record_shapes"),
        (json.dumps([operator("aten::mm", "soon", 1)]), "not as torch.profiler writes"),
        (json.dumps(EVENTS[-1:]), "no op covers any"),
    ],
    ids=range(8),
)
def test_a_bad_trace_names_the_cause(refusal, write, content, said):
    write("t.json", content)
    assert said in refusal("+suite=t.json")


def test_a_trace_past_a_limit_is_refused(refusal, write, monkeypatch):
    write("t.json", TRACE)
    monkeypatch.setattr(trace_suite, "MOST_CALLS", 2)
    assert "distinct calls: record fewer steps" in refusal("+suite=t.json")
    monkeypatch.setattr(events, "LARGEST_TRACE", 100)
    assert "unpacked: record fewer steps" in refusal("+suite=t.json")
