"""A YAML suite's own matrix."""

import pytest

pytestmark = pytest.mark.usefixtures("in_empty_folder")

NIGHTLY = """
cases:
  - gemm
  - {name: decode, case: paged_decode, matrix: {kv_seq: [1k, 8k]}}
matrix:
  batch: [1, 16]
  m: [7]
dtypes: [bf16, fp16]
backends: [cpu, cuda]
kernels: [default]
exclude:
  - {backend: cpu, batch_size: 16, context_len: 8k}
  - {case: gemm, dtype: half}
"""


@pytest.fixture
def nightly(jobs, write):
    write("nightly.yaml", NIGHTLY)

    def nightly(*words):
        found = jobs("+suite=nightly.yaml", *words)
        sizes = ("m", "batch", "context_len")
        return [(*filter(None, map(job["case"].get, sizes)), job["dtype"], job["backend"]) for job in found]

    return nightly


def test_a_matrix_with_exclusions(nightly):
    decode = [
        (batch, length, dtype, backend)
        for batch in (1, 16)
        for length in (1024, 8192)
        for dtype in ("bfloat16", "float16")
        for backend in ("cpu", "cuda")
        if (batch, length, backend) != (16, 8192, "cpu")
    ]
    assert sorted(nightly(), key=str) == sorted([(7, "bfloat16", "cpu"), (7, "bfloat16", "cuda"), *decode], key=str)


def test_the_command_line_overrides_an_axis_even_with_its_default(nightly):
    assert nightly("backend=cpu", "dtype=fp32", "case.batch=16") == [
        (7, "float32", "cpu"),
        (16, 1024, "float32", "cpu"),
    ]
    asked_for = nightly("backend=cpu", "dtype=fp16", "case.batch_size=16", "case.context_len=8k")
    assert asked_for == [(16, 8192, "float16", "cpu")]


def test_kernels_are_found_beside_the_suite_and_options_can_be_swept(cli, write):
    write("team/k.py", "def f(a, b, factor): return a @ b * factor")
    write("team/sizes.csv", "op,dtype,m,n,k\ngemm,fp32,2,3,4")
    write("team/s.yaml", "cases: [sizes.csv]\nkernels: [k.py:f]\nbaseline: default\nmatrix: {options.factor: [1, 2]}")
    result = cli("+suite=team/s.yaml", "task=accuracy")
    assert [(each["kernel"], each["status"]) for each in result.latest] == [
        ("team/k.py:f", "pass"),
        ("torch", "pass"),
        ("team/k.py:f", "fail"),
    ]
    assert cli("+suite=team/s.yaml", "task=accuracy", "kernel=default").statuses == ["pass"]


def test_a_matrix_alone_and_models_in_one(jobs, write):
    write("a.yaml", "matrix: {op: gemm, dtype: bf16, m: [1, 2], n: 3, k: 4}")
    assert [job["case"]["m"] for job in jobs("+suite=a.yaml")] == [1, 2]
    write("b.yaml", "cases: [paged_decode]\nmodels: [qwen3_8b]\nmatrix: {tp: [1, 2], head_dim: [32]}")
    assert [(job["case"]["num_heads"], job["case"]["head_dim"]) for job in jobs("+suite=b.yaml")] == [
        (32, 32),
        (16, 32),
    ]
    assert jobs("+suite=b.yaml", "+model=qwen3_32b", "tp=1")[0]["case"]["head_dim"] == 128


def test_an_exclusion_matches_in_any_spelling_and_also_a_baseline(jobs, write):
    exclusions = "[{model: Qwen3-8B}, {op: Paged Decode, kernel: triton, dtype: half}]"
    keys = "cases: [paged_decode]\nmodels: [qwen3_8b, qwen3_32b]\ndtypes: [bf16, fp16]\nbaseline: triton"
    write("s.yaml", f"{keys}\nexclude: {exclusions}")
    found = [(job["model"], job["dtype"], job["kernel"]) for job in jobs("+suite=s.yaml")]
    assert found == [
        ("qwen3_32b", *each) for each in (("bfloat16", "torch"), ("bfloat16", "triton"), ("float16", "torch"))
    ]


def test_a_misspelt_option_is_refused(cli, write):
    write("k.py", "def f(a, b, tile=1): return a @ b")
    write("s.yaml", "- {case: gemm, options: {tlie: 4}}")
    result = cli("+suite=s.yaml", "kernel=k.py:f")
    assert result.status == 2 and "Did you mean 'tile'" in result.err


BOMB = "a: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"b{n}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (NIGHTLY.replace("  batch:", "  bach:"), "line 6: unknown key 'bach'. Did you mean 'batch'"),
        (NIGHTLY.replace("  m:", "  top_k:"), "line 7: unknown field 'top_k'"),
        (NIGHTLY.replace("  m:", "  batch_size:"), "line 7: duplicate key"),
        (NIGHTLY.replace("  m:", "  dtype:"), "line 7: duplicate key"),
        (NIGHTLY.replace("[7]", "[]"), "line 7: m has no values"),
        (NIGHTLY.replace("[7]", "[7.5]"), "line 7: m must be a whole number"),
        (NIGHTLY.replace("[7]", "[7.000]"), "line 7: m '7.000' is ambiguous"),
        (NIGHTLY.replace("[7]", "64,128,256"), "line 7: m '64,128,256' is ambiguous"),
        (NIGHTLY.replace("m: [7]", "seed: [x]"), "line 7: seed must be"),
        (NIGHTLY.replace("case: gemm", "op: gem"), "line 13: unknown op"),
        (NIGHTLY.replace("case: gemm", "options.tile: 1"), "line 13: unknown option"),
        (NIGHTLY.replace("fp16]", "fp17]"), "line 8: unknown dtype"),
        (NIGHTLY.replace("[default]", "[tourch]"), "line 10: unknown kernel"),
        (NIGHTLY.replace("backend: cpu", "backend: gpu"), "line 12: unknown backend"),
        (NIGHTLY.replace("case: gemm", "case: gem"), "line 13: unknown case 'gem'"),
        (NIGHTLY.replace("kernels:", "kernals:"), "line 10: unknown key 'kernals'"),
        (NIGHTLY.replace("name: decode", "nam: decode"), "line 4: unknown field 'nam'"),
        (NIGHTLY + "dtypes: [fp32]", "line 14: broken YAML: duplicate key dtypes"),
        ("- &a {case: gemm}\n- {<<: *a, m: 1, m: 2}", "line 2: broken YAML: duplicate key m"),
        (BOMB, "more than 1,000,000 values"),
        ("&a [*a]", "an alias is inside"),
        ("- &a gemm\n" + "- *a\n" * 10_001, "more than 10,000 aliases"),
        ("[" * 99, "nested more than 32 deep"),
        ("[" * 100_000, "line 1"),
    ],
    ids=lambda value: value[:30] if len(value) < 70 else "",
)
def test_a_bad_suite_names_the_line_and_the_cause(refusal, write, content, said):
    write("s.yaml", content)
    message = refusal("+suite=s.yaml")
    assert "s.yaml" in message and said in message


def test_a_suite_that_is_too_large_or_empty_is_refused(refusal, write):
    write("large.yaml", "cases: [gemm]\nmatrix:\n" + "".join(f"  {name}: {list(range(1, 200))}\n" for name in "mnk"))
    write("empty.yaml", "cases: [gemm]\nexclude: [{op: gemm}]")
    assert "7,880,599 jobs" in refusal("+suite=large.yaml") and "leave no job" in refusal("+suite=empty.yaml")
