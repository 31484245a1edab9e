"""Cases with `reference:`, as a user runs them."""

import shlex
import subprocess
import sys
from textwrap import dedent

import pytest
import yaml

import runner
from tests.jobs import run_job

CODE = """
import torch

def norm(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype) * weight

def fused(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[1:], weight, eps)

def whole_tiles(x, weight, eps):
    wide = x.float()
    squares = wide[:, : x.shape[1] // 32 * 32 or None].square().sum(-1, keepdim=True)
    return (wide * torch.rsqrt(squares / x.shape[1] + eps) * weight).to(x.dtype)
"""
NORM = {"reference": "code.py:norm", "dtype": "bf16", "rows": 5, "width": 64, "eps": 1e-6}
NORM["inputs"] = {"x": ["rows", "width"], "weight": ["width"]}
ONE = {"reference": "code.py:ref", "dtype": "bf16", "rows": 5, "width": 24, "inputs": {"x": ["rows", "width"]}}


@pytest.fixture
def case(write):
    def case(content=NORM, code="", **changes):
        write("cases/code.py", CODE + dedent(code))
        write("cases/mine.yaml", yaml.safe_dump(content | changes, sort_keys=False))

    case()
    return case


@pytest.fixture
def run(cli, case):
    def run(*kernels, words=()):
        names = ",".join(name if name in ("default", "compiled") else f"cases/code.py:{name}" for name in kernels)
        result = cli("-m", "+case=cases/mine.yaml", f"kernel={names}", "task=accuracy", "perf.seconds=0.01", *words)
        assert result.folder, result.err
        return result.latest

    return run


def verdicts(records):
    return [next(iter((each["accuracy"] or {}).get("failed_checks", [])), each["status"]) for each in records]


@pytest.mark.slow
def test_fields_are_swept_and_a_failure_can_be_rerun(run, cli):
    records = run("default", "whole_tiles", words=["case.width=64,40"])
    assert [(each["kernel"][-9:], each["shape"]["width"]) for each in records if each["status"] == "fail"] == [
        ("ole_tiles", 40)
    ]
    assert {each["op"] for each in records} == {"norm"} and records[0]["kernel"] == "reference"
    [failure] = [each for each in records if each["rerun"]]
    assert cli(*shlex.split(failure["rerun"])[3:]).records[0]["reason"] == failure["reason"]


@pytest.mark.slow
def test_it_is_timed_beside_the_reference_with_a_roofline(case, run):
    product = {"inputs": {"a": ["m", "2*k"], "b": ["2*k", "N"]}, "m": 3, "k": 4, "N": 5, "n": 1, "dtype": "fp32"}
    case(product, "ref = lambda a, b: a @ b\nmm = torch.mm", reference="code.py:ref")
    kernel, _ = run("mm", words=["task=all", "baseline=default"])
    assert kernel["plan"]["flops"] == 2 * 3 * 8 * 5 and kernel["plan"]["bytes"] == 4 * (24 + 40 + 15)
    assert kernel["perf"]["speedup"] > 0 and kernel["perf"]["bound"]


def test_a_plan_of_a_huge_case_allocates_nothing(run):
    [record] = run("default", words=["task=plan", "case.rows=100000000", "case.width=4096"])
    assert record["status"] == "planned" and record["plan"]["tensors"]["out"]["shape"] == [10**8, 4096]


@pytest.mark.slow
def test_a_kernel_may_be_called_by_position(case, run):
    code = """
    renamed = lambda h, w, epsilon, block=128: fused(h, w, epsilon)
    mixed = lambda weight, h, eps: fused(h, weight, eps)
    nameless = lambda *args: fused(*args)
    def only(a, b, c, /): return fused(a, b, c)
    def fills(h, w, eps, out): out.copy_(fused(h, w, eps))
    def packed(h, twice, eps): return fused(h, twice / 2, eps)
    packed.prepare = lambda weight: {"twice": 2 * weight}

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, X, W, eps, offset=0.0): return fused(X, W + offset, eps)

    @torch.library.custom_op("mine::norm", mutates_args=())
    def registered(h: torch.Tensor, w: torch.Tensor, e: float) -> torch.Tensor: return fused(h, w, e)
    packet, too_few = torch.ops.mine.norm, lambda h: h
    """
    case(code=code)
    kernels = ["renamed", "mixed", "nameless", "only", "fills", "packed", "Norm.apply", "Norm", "registered", "packet"]
    assert verdicts(run(*kernels, "too_few")) == ["pass"] * len(kernels) + ["unsupported"]


def test_updates_are_results(case, run):
    code = """
    def ref(x, residual):
        residual += x
        return residual.float().relu().to(x.dtype), residual
    def quiet(x, residual): return residual.add_(x).relu()
    def forgets(x, residual): return (residual + x).relu(), residual + x
    def returns_garbage(x, residual): return quiet(x, residual), x
    def scribbles(x, residual): return quiet(x, residual), residual + x.zero_()
    """
    case(ONE, code, inputs=dict.fromkeys(["x", "residual"], ("rows", "width")), updates=["residual"])
    kernels = ("default", "quiet", "forgets", "returns_garbage", "scribbles")
    assert verdicts(run(*kernels, words=["task=all"])) == ["pass", "pass", "random", "random", "inputs_unchanged"]
    [record] = run("scribbles", words=["task=all", "clobbers=[x]"])
    assert record["perf"] and list(record["accuracy"]["outputs"]) == ["out0", "out1", "residual"]


def test_a_reference_may_use_its_input_as_workspace(case, run):
    case(ONE, "ref = lambda x: x.mul_(2) + 1\npure = lambda x: 2 * x + 1")
    assert verdicts(run("pure", words=["task=all", "baseline=default"])) == ["pass", "pass"]


def test_inputs_keep_to_their_declarations(case, run):
    code = """
    def make(rows, width):
        return {"order": torch.randperm(width)}
    seen = set()
    def ref(x, order, index, p, mask, step):
        return (x[:, order][index] * p.log()).masked_fill(mask, 0) * step
    def watches(x, order, index, p, mask, step):
        assert sorted(order.tolist()) == list(range(len(order))) and step.dim() == 0
        assert (index.min(), index.max()) == (0, len(x) - 1) and 0.1 <= p.min() and p.double().max() <= 0.3
        seen.add(tuple(order.tolist()))
        print(len(seen))
        return ref(x, order, index, p, mask, step)
    """
    inputs = {
        "x": ["rows", "width"],
        "order": {"shape": ["width"], "dtype": "int64"},
        "index": {"shape": [9], "dtype": "int32", "low": 0, "high": "rows"},
        "p": {"shape": [9, "width"], "low": 0.1, "high": 0.3},
        "mask": {"shape": ["width"], "dtype": "bool"},
        "step": {"shape": [], "dtype": "float32"},
    }
    case(ONE, code, inputs=inputs, make="code.py:make")
    assert verdicts(run("watches", words=["out=run", "case.strided=true"])) == ["pass"]


@pytest.mark.slow
def test_results_of_mixed_dtypes_have_names(case, run):
    code = """
    def ref(x):
        values, indices = x.float().softmax(-1).topk(2)
        return values, indices.int()
    def fills(x, weights, experts):
        values, indices = x.flip(-1).float().softmax(-1).topk(2)
        weights.copy_(values), experts.copy_(x.shape[1] - 1 - indices)
    def repeats(x):
        values, indices = ref(x)
        return values, indices.where(values != values[:, :1], indices[:, :1])
    """
    case(ONE, code, outputs=["weights", "experts"])
    other_ties, repeats = run("fills", "repeats")
    assert other_ties["status"] == "pass" and "experts" in repeats["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("width", [16, 256])
def test_a_tie_that_no_result_shows_may_be_of_any_width(case, run, width):
    code = """
    def dense(x, values, indices): return torch.zeros_like(x).scatter(1, indices, values.softmax(-1))
    ref = lambda x: dense(x, *x.topk(4))
    lowest = lambda x: dense(x, *(each[:, :4] for each in x.sort(dim=-1, stable=True, descending=True)))
    highest = lambda x: dense(x, *(each[:, -4:] for each in x.sort(dim=-1, stable=True)))
    skips_one = lambda x: dense(x, *(each[:, [0, 1, 2, 4]] for each in x.topk(5)))
    """
    case(ONE, code, rows=24, width=width)
    assert verdicts(run("lowest", "highest", "skips_one")) == ["pass", "pass", "random"]


@pytest.mark.slow
def test_a_tie_may_decide_what_a_later_selection_can_choose(case, run):
    code = """
    def best(x, groups):
        allowed = torch.zeros(len(x), 4).scatter(1, groups, 1).repeat_interleave(x.shape[1] // 4, 1).bool()
        return x.float().masked_fill(~allowed, -torch.inf).topk(8, sorted=False)
    tops = lambda x: x.view(len(x), 4, -1).amax(-1)
    ref = lambda x: best(x, tops(x).topk(2)[1])
    highest = lambda x: [each.flip(-1) for each in best(x, tops(x).argsort(dim=-1, stable=True)[:, -2:])]
    no_groups = lambda x: x.float().topk(8)
    """
    case(ONE, code, rows=24, width=256)
    assert verdicts(run("highest", "no_groups")) == ["pass", "random"]


def test_a_result_may_have_a_size_that_depends_on_the_values(case, run):
    case(ONE, "ref = lambda x: x[x > 0]\nwrong = lambda x: x[x >= 0]")
    assert verdicts(run("default", "wrong")) == ["pass", "result_type"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("raise NotImplementedError('later')", "NotImplementedError: later"),
        ("return torch.nn.functional.dropout(x)", "random"),
        ("return x * torch.nan", "only NaN"),
        ("raise SystemExit(3)", "SystemExit"),
        ("ref.calls = getattr(ref, 'calls', 0) + 1; return x * ref.calls", "keeps state"),
    ],
)
def test_a_faulty_reference_is_named_as_such(case, run, body, said):
    case(ONE, f"def ref(x):\n    {body}\nsame = lambda x: x")
    [record] = run("same")
    assert (record["status"], record["blame"]) == ("error", "reference") and said in record["reason"]


@pytest.mark.parametrize(
    ("reference", "make", "said"),
    [
        ("x += 1", "return {}", "list that under updates"),
        ("return 3", "return {}", "returns an int for out, not a real, integer or bool tensor"),
        ("return 'x'", "return {}", "returns a str for out"),
        ("import no_such_module", "return {}", "the reference raises ModuleNotFoundError"),
        ("return F.relu(x)", "return {}", "the reference raises NameError"),
        ("return x * 2", "return 'x'", "make must return a dict of inputs"),
        ("return x * 2", "return {'x': 'ones'}", "make returns a str for x"),
        ("return x * 2", "import no_such_module", "make raises ModuleNotFoundError"),
    ],
)
def test_code_of_the_wrong_form_is_a_mistake_in_the_case(case, cli, reference, make, said):
    case(ONE, f"def ref(x):\n    {reference}\ndef make():\n    {make}", make="code.py:make")
    result = cli("+case=cases/mine.yaml")
    assert (result.status, result.folder) == (2, None) and said in result.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("x * 0", "Zeros would pass as out"),
        ("x.clone()", "The input x would pass as out"),
        ("(x - x.mean()).sqrt()", "% of out is NaN"),
        ("x / x.abs().amax(-1, keepdim=True)", "A probe was left out: the reference itself gives NaN"),
    ],
)
def test_a_weak_check_is_reported(case, cli, body, said):
    case(ONE, f"ref = lambda x: {body}")
    result = cli("+case=cases/mine.yaml", "task=accuracy")
    assert result.status == 0 and said in " ".join(result.records[0]["accuracy"]["weak"]) and said in result.out


def test_a_sound_case_gets_no_warning(run):
    [record] = run("fused")
    assert record["warnings"] == record["accuracy"]["weak"] == [] and record["accuracy"]["calls"] >= 21


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"inputs": {"x": ["rows", "widht"]}}, "inputs.x: unknown field 'widht'. Did you mean 'width'?"),
        ({"inputs": {"x": ["rows", "__import__('os').getpid()"]}}, "inputs.x: "),
        ({"inputs": {"x": ["rows", "width.real"]}}, "is not arithmetic"),
        ({"inputs": {"x": ["rows", "9**9**9"]}}, "too large"),
        ({"inputs": {"x": ["rows", "width / 3"]}}, "whole numbers"),
        ({"inputs": {"x": ["rows", "width // 0"]}}, "cannot compute"),
        ({"inputs": {"x": {"shape": [3], "dtype": "bfloat"}}}, "inputs.x: unknown dtype 'bfloat'"),
        ({"inputs": {"x": {"shape": [3], "dtpye": "int8"}}}, "inputs.x: unknown key 'dtpye'"),
        ({"inputs": {"x": {"shape": [3], "low": 2, "high": 1}}}, "inputs.x: low (2) and high (1)"),
        ({"inputs": {"x": {"shape": [3], "dtype": "int8", "high": 200}}}, "a range of int8"),
        ({"inputs": {"x": [3], "w": [3]}}, "unknown parameter 'w' under inputs"),
        ({"inputs": {"x": ["rows", "width"]}}, "norm needs 'weight'"),
        ({"inputs": None}, "inputs: give each tensor"),
        ({"inputs": ["x"]}, "inputs: this must be a mapping"),
        ({"rows": 0}, "inputs.x: [rows, width] is [0, 64]"),
        ({"rows": -1}, "shape of x"),
        ({"rows": 10**15}, "more than 1 TiB"),
        ({"rows": "many"}, "rows must be a whole number"),
        ({"x": 3}, "both a field and one of the inputs"),
        ({"reference": "code.py:nrom"}, "reference: unknown function 'nrom'"),
        ({"reference": "nowhere.py:norm"}, "reference file"),
        ({"reference": "no.such.module:norm"}, "reference: cannot import"),
        ({"reference": "code.py"}, "reference must be file.py:function"),
        ({"make": "code.py:fused"}, "make: fused needs 'x'"),
        ({"update": ["x"]}, "Did you mean 'updates'?"),
        ({"updates": ["y"]}, "updates: unknown input 'y'"),
        ({"outputs": ["a", "a"]}, "outputs: two results"),
        ({"requires": ["width % 5 == 0"]}, "requires width % 5 == 0, but width is 64"),
        ({"requires": ["heads > 1"]}, "requires: unknown field 'heads'"),
        ({"flops": "'many'"}, "flops must be a number"),
    ],
)
def test_a_bad_case_is_refused_in_one_line(case, cli, changes, said):
    case(**changes)
    result = cli("+case=cases/mine.yaml")
    assert result.status == 2 and said in result.err and len(result.err.splitlines()) <= 2, result.err


@pytest.mark.parametrize(
    ("word", "said"), [("case.widht=3", "unknown field"), ("clobbers=[y]", "unknown input 'y'"), ("fit=big", "64MiB")]
)
def test_a_bad_key_is_refused(case, cli, word, said):
    result = cli("+case=cases/mine.yaml", word)
    assert result.status == 2 and said in result.err


def test_a_sweep_keeps_to_the_conditions(case, run):
    case(requires=["width % 32 == 0"])
    assert verdicts(run("whole_tiles", words=["case.width=32,33"])) == ["pass", "unsupported"]


def test_fit_shrinks_the_sizes_and_records_them(case, run, cli):
    case(ONE, "ref = lambda x: x @ x.T", rows=10**5, width=3 * 2**12, requires=["width % 3 == 0"])
    [record] = run("default", words=["fit=16KiB"])
    assert record["status"] == "pass" and 4096 < record["plan"]["memory_bytes"] <= 16384
    assert record["shape"]["width"] % 3 == 0
    [bundled] = cli("+case=qwen3_b256", "fit=1MiB", "task=accuracy").records
    assert bundled["status"] == "pass" and bundled["plan"]["memory_bytes"] <= 2**20
    assert bundled["shape"]["head_dim"] == 128
    assert verdicts(run("default", words=["fit=1"])) == ["unsupported"]


@pytest.mark.slow
def test_a_suite_sweeps_their_fields_beside_bundled_cases(case, cli, write):
    inline = NORM | {"name": "inline", "reference": "cases/code.py:fused"}
    write("suite.yaml", yaml.safe_dump({"matrix": {"width": [8, 16]}, "cases": ["cases/mine.yaml", inline, "gemm"]}))
    records = cli("+suite=suite.yaml", "task=accuracy", "kernel=cases/code.py:norm").latest
    assert [(each["case"], each["shape"].get("width")) for each in records if each["status"] == "pass"] == [
        (name, width) for name in ("mine", "inline") for width in (8, 16)
    ]


@pytest.mark.slow
def test_an_inline_case_has_a_rerun_command(case, cli, write):
    write("suite.yaml", yaml.safe_dump([NORM | {"reference": "cases/code.py:norm", "width": 40}]))
    [record] = cli("+suite=suite.yaml", "task=accuracy", "kernel=cases/code.py:whole_tiles").records
    assert cli(*shlex.split(record["rerun"])[3:]).records[0]["reason"] == record["reason"]


def test_resume_notices_a_changed_reference_or_case(case, run):
    words = ["out=run", "resume=true"]
    case(ONE, "ref = lambda x: x.abs() * 2\nsame = lambda x: x + x", inputs={"x": {"shape": [9], "low": 0}})
    assert verdicts(run("same", words=words)) == ["pass"]
    case(ONE, "ref = lambda x: x.abs() * 2\nsame = lambda x: x + x", inputs={"x": {"shape": [9], "low": -9}})
    assert verdicts(run("same", words=words)) == ["random"]


@pytest.mark.slow
def test_a_case_can_be_a_mapping_in_python():
    case = {"reference": lambda x: x.float().cumsum(-1), "dtype": "fp16", "n": 9, "inputs": {"x": [3, "n"]}}
    runner.check(lambda x: x.double().cumsum(-1).float(), case, n=50)
    with pytest.raises(AssertionError, match="Failed random"):
        runner.check(lambda x: x.cumsum(-1).float(), case)


@pytest.mark.slow
def test_a_hunt_shrinks_a_failure_and_its_repro_follows_the_fix(case, run, cli, tmp_path):
    case(code="kernel = whole_tiles")
    [record] = run("kernel", words=["task=hunt", "hunt.failures=1", "hunt.seconds=400", "out=run"])
    [failure] = record["hunt"]["failures"]
    assert failure["smallest"] == {"rows": 1, "width": 33, "eps": 1e-6, "strided": False}
    assert cli(*shlex.split(failure["rerun"])[3:]).statuses == ["fail"]
    command = [sys.executable, "-I", tmp_path / "run" / failure["repro"]]
    assert "AssertionError: out[" in subprocess.run(command, capture_output=True, text=True).stderr
    case(code="kernel = fused")
    assert subprocess.run(command, capture_output=True, text=True).stdout == "The fault is gone.\n"


@pytest.mark.slow
def test_the_compiled_reference_is_a_kernel(run):
    assert verdicts(run("compiled")) == ["pass"]


@pytest.mark.extra("jax")
def test_a_jax_kernel_is_held_to_the_torch_reference(case, run):
    code = """
    def ref(x): return x.float().softmax(-1), x.argmax(-1)
    def right(x):
        import jax
        return jax.nn.softmax(x.astype("float32")), x.argmax(-1)
    def wrong(x): return right(x * 1.125)
    """
    case(ONE, code)
    assert verdicts(run("right", "wrong", "default", words=["backend=jax"])) == ["pass", "random", "unsupported"]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cuda", "ascend"])
def test_it_runs_on_the_stand_in_devices(case, on_stand_in, backend):
    words = ["-m", "+case=cases/mine.yaml", "case.width=40", "kernel=default,cases/code.py:whole_tiles"]
    assert on_stand_in(backend, *words, "perf.seconds=0.01").statuses == ["pass", "fail"]


@pytest.mark.parametrize(
    ("body", "blended"), [("x.float().softmax(-1)", True), ("x.float() / x.abs().amax(-1, True)", False)]
)
def test_a_costly_case_shares_one_input_among_the_probes_that_its_reference_takes(
    case, tmp_path, monkeypatch, body, blended
):
    monkeypatch.setattr("runner.checks.effort.COST_REPLAYED_ELEMENTS", 1)
    case(ONE, f"ref = lambda x: {body}\nclamps = lambda x: ref(x.clamp(-99, 99))", rows=400)
    right, wrong = (
        run_job(str(tmp_path / "cases/mine.yaml"), kernel=f"{tmp_path}/cases/code.py:{name}")
        for name in ("ref", "clamps")
    )
    assert (right["status"], right["accuracy"]["blended"], wrong["status"]) == ("pass", blended, "fail")
