"""Traces of torch.profiler as suites."""

import gzip
import json
import re

import pytest
import torch
import transformers

from runner.importers.traces import events, trace_suite

pytestmark = pytest.mark.usefixtures("in_empty_folder")

SIZES = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 1, "vocab_size": 512}


def operator(name, start, length, dims=(), dtype="c10::BFloat16"):
    args = {"Input Dims": list(dims), "Input type": [dtype] * len(dims)}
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
    ],
    ids=["plain", "packed", "a bare list in another order", "a byte that is not UTF-8"],
)
def test_nested_operators_count_once(cli, write, name, content):
    write(name, content)
    run = cli(f"+suite={name}", "task=plan")
    [record] = run.records
    assert (record["op"], record["calls"], *map(record["shape"].get, "mnk")) == ("gemm", 2, 8, 32, 16)
    assert "cover 80.0% of the operator time" in run.out and "my::scan 20.0%" in run.out


def test_with_a_device_the_time_is_that_of_its_kernels(cli, write):
    write("t.json", json.dumps({"traceEvents": [*EVENTS, *launch(10, 5, 1), *launch(60, 5, 2), *launch(105, 30, 3)]}))
    assert "cover 25.0% of the device time" in cli("+suite=t.json", "task=plan").out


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
        ("[1, 2]", "no trace of torch's operators"),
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
