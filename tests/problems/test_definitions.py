import json

import pytest
import torch
from safetensors.torch import save

from tests.problems.samples import SAMPLER, SCALE, SEGMENTS, TOP_K, json_solution, tensor, trace

RETURNS, FILLS = "def go(a, b):\n    return a.tanh() * b", "def go(gain, x, c):\n    c.copy_(gain.tanh() * x)"


@pytest.fixture
def scale(cli, write):
    def run(solution, *words):
        write("scale.json", json.dumps(SCALE))
        write("solution.json", solution)
        return cli("+case=scale.json", "kernel=solution.json", "case.rows=7", *(words or ["task=accuracy"]))

    return run


@pytest.mark.parametrize(
    ("solution", "status"),
    [
        (json_solution(RETURNS, destination_passing_style=False), "pass"),
        (json_solution(FILLS), "pass"),
        (json_solution("from pieces.inner import go", more=[("pieces/inner.py", FILLS)]), "pass"),
        (json_solution("def go(a, b, c):\n    return a.tanh() * b"), "fail"),
        (json_solution("def go(a, b, c):\n    c.copy_(a.tanh() * b * 1.002)"), "fail"),
        (json_solution("void go();", file="main.cu", language="cuda"), "unavailable"),
        (json_solution("import a_missing_dsl", language="tilelang"), "unavailable"),
    ],
    ids=range(7),
)
def test_solutions_are_called_by_position_in_both_styles(scale, solution, status):
    assert scale(solution).statuses == [status]


def test_a_reference_may_take_the_inputs_in_another_order(cli, write):
    write("scale.json", json.dumps(SCALE | {"reference": "def run(gain, x):\n    return x.tanh() * gain"}))
    write("solution.json", json_solution(FILLS))
    assert cli("-m", "+case=scale.json", "kernel=reference,solution.json", "task=accuracy").statuses == ["pass"] * 2


def test_a_source_outside_its_folder_is_refused(scale):
    result = scale(json_solution(FILLS, more=[("../elsewhere.py", "pass")]))
    assert result.status == 2 and "lies outside" in result.err


def test_offsets_are_drawn_to_fit_the_constraints(cli, write):
    write("segments.json", json.dumps(SEGMENTS))
    [record] = cli("+case=segments.json", "case.batch_size=7", "task=accuracy").records
    assert (record["status"], record["benchmark"]["workload"]["axes"]["len_indptr"]) == ("pass", 8)
    assert cli("+case=segments.json", "case.batch_size=7", "case.len_indptr=3").status == 2


def test_offsets_follow_the_batch_even_if_no_constraint_says_so(cli, write):
    write("segments.json", json.dumps(SEGMENTS | {"constraints": SEGMENTS["constraints"][1:]}))
    assert cli("+case=segments.json", "task=accuracy").statuses == ["pass"]


def test_a_constraint_is_never_run_as_code(cli, write, tmp_path):
    write("scale.json", json.dumps(SCALE | {"constraints": ["open('made', 'w') is None"]}))
    [record] = cli("+case=scale.json", "task=accuracy").records
    assert "is not checked" in record["warnings"][0] and not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (save({"p": torch.tensor([0, 1, 5], dtype=torch.int32)}), "pass", ""),
        (save({"p": torch.tensor([0, 1, 4], dtype=torch.int32)}), "error", "fault is in the case"),
        (save({"p": torch.tensor([0, 5], dtype=torch.int32)}), "error", "indptr must be int32 [3]"),
        (save({"q": torch.zeros(1)}), "error", "cannot read p from"),
        (b"version https://git-lfs.github.com/spec/v1\n", "unavailable", "p.safetensors is a Git LFS pointer"),
        (None, "unavailable", "./blob/p.safetensors, which is missing"),
    ],
    ids=range(6),
)
def test_a_workloads_tensors_come_from_files(cli, write, content, status, words):
    stored = {"type": "safetensors", "path": "./blob/p.safetensors", "tensor_key": "p"}
    axes = {"batch_size": 2, "len_indptr": 3, "total": 5}
    write("set/definitions/a/segment_sum.json", json.dumps(SEGMENTS))
    write("set/workloads/a/w.jsonl", trace("u1", axes, "segment_sum", indptr=stored))
    write("set/blob/p.safetensors" if content else "other", content or "")
    [record] = cli("+suite=set/workloads/a/w.jsonl", "task=accuracy").records
    assert record["status"] == status and words in (record["reason"] or "")


def test_the_forms_of_sol_execbench(cli, write):
    definition = {
        "name": "halves",
        "axes": {"n": {"type": "var"}, "twice": {"type": "expr", "expression": "2 * n"}},
        "custom_inputs_entrypoint": "make",
        "inputs": {"x": tensor("twice", "3"), "shift": {"shape": None, "dtype": "float32"}},
        "outputs": {"low": tensor("n", "3"), "total": tensor()},
        "reference": "import torch\n"
        "def make(axes, device):\n    return {'x': torch.rand(axes['twice'], 3, device=device) / 2, 'shift': 0.25}\n"
        "def run(x, shift):\n    return x[: len(x) // 2].relu() + shift, x.sum()\n",
    }
    inputs = {name: {"type": "custom"} for name in ("x", "shift")}
    write("p/definition.json", json.dumps(definition))
    write("p/workload.jsonl", json.dumps({"uuid": "a", "axes": {"n": 4}, "inputs": inputs, "tolerance": {}}))
    for name, step in (("right", ".relu()"), ("wrong", "")):
        code = f"def go(x, s):\n    assert s == 0.25\n    return x[: len(x) // 2]{step} + s, x.sum()"
        write(f"p/{name}.json", json_solution(code, "halves", name, destination_passing_style=False))
    records = cli("+suite=p", "task=accuracy").latest
    assert [(each["status"], each["benchmark"]["upstream_passed"]) for each in records] == [
        ("pass", True),
        ("fail", True),
    ]
    assert cli(*records[1]["rerun"].split()[3:]).statuses == ["fail"]


@pytest.mark.parametrize(
    ("more", "pick", "checks"),
    [
        ("0", "(kept / torch.empty_like(kept).exponential_()).argmax()", []),
        ("0", "kept.argmax()", ["distribution"]),
        ("0", "torch.multinomial(kept.sign(), 1)[0]", ["distribution"]),
        ("9", "torch.multinomial(kept.sign(), 1)[0]", None),
    ],
)
def test_a_sampler_must_draw_as_the_reference_does(cli, write, more, pick, checks):
    write("top_k.json", json.dumps(SAMPLER))
    write("mine.py", TOP_K.replace("MORE", more).replace("PICK", pick))
    [record] = cli("+case=top_k.json", "kernel=mine.py", "case.batch_size=16", "task=accuracy").records
    assert record["status"] == ("pass" if checks == [] else "fail")
    assert checks in (None, record["accuracy"]["failed_checks"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"axes": {"rows": {"type": "any"}}}, "$.axes[...].type"),
        ({"reference": None}, "$.reference"),
        ({"outputs": {"x": tensor("rows")}}, "x is taken twice"),
        ({"outputs": {"y": tensor("row")}}, "Did you mean 'rows'"),
        ({"outputs": {"y": tensor("rows", dtype="float4_e2m1")}}, "float4_e2m1, which cannot be checked"),
        ({"axes": SCALE["axes"] | {"a": {"type": "expr", "expression": "a + 1"}}}, "depends on itself"),
    ],
)
def test_a_wrong_definition_is_refused(refusal, write, in_empty_folder, change, words):
    write("scale.json", json.dumps(SCALE | change))
    assert words in refusal("+case=scale.json")


def test_a_large_product_whose_huge_rows_overflow_keeps_its_probes_in_one_draw(cli, write):
    sizes = {"m": {"type": "var"}, "k": {"type": "const", "value": 2100}}
    inputs = {"a": tensor("m", "k", dtype="float16"), "b": tensor("k", "k", dtype="float16")}
    changes = {
        "axes": sizes,
        "inputs": inputs,
        "outputs": {"c": inputs["a"]},
        "reference": "def run(a, b): return a @ b",
    }
    write("product.json", json.dumps(SCALE | changes))
    [record] = cli("+case=product.json", "task=accuracy").records
    assert (record["status"], record["accuracy"]["blended"]) == ("pass", True)
    assert "the reference itself gives infinity" in record["warnings"][0]
