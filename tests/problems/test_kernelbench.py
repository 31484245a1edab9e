import subprocess
import sys

import pytest

from tests.jobs import run_job
from tests.problems.samples import problem, solution

LINEAR = "self.linear = nn.Linear(width, width); self.norm = nn.LayerNorm(width)"
NORMED = problem("self.norm(self.linear(x))", LINEAR)


@pytest.fixture
def judged(cli, write):
    def judged(problem, solution, *words):
        write("7_Step.py", problem)
        write("new.py", solution or "")
        kernel = ["kernel=new.py:ModelNew"] if solution else []
        [record] = cli("+case=7_Step.py", *kernel, *(words or ["task=accuracy"])).records
        return record

    return judged


def test_identity_is_no_relu_though_upstream_passes_it(judged):
    record = judged(problem("x.relu()"), solution("x.clone()"))
    assert (record["status"], record["benchmark"]["upstream_passed"]) == ("fail", True)
    assert not record["warnings"]


def test_a_right_solution_is_timed_beside_the_model(judged):
    record = judged(problem("x.relu()"), solution("x.clamp(min=0)"), "perf.seconds=0.05")
    assert (record["status"], record["baseline"]) == ("pass", "reference")
    assert record["benchmark"]["upstream_speedup"] == record["perf"]["speedup"] > 0


def test_constants_are_fields_and_what_is_derived_follows(judged):
    sizes = "rows = 2048 * 2\nwidth = 9\nheight, width = 3, 4096\nsize = (rows, width)\nsteps = [2] * 3"
    text = problem("x * s * steps.copy()[0]", sizes=sizes, inputs="torch.rand(*size), 1.5", arguments="x, s")
    record = judged(text, None, "case.rows=5", "case.width=7", "case.steps=[4]", "task=accuracy")
    assert record["status"] == "pass"
    assert record["shape"] == {"rows": 5, "width": 7, "height": 3, "steps": [4], "strided": False}
    assert record["plan"]["tensors"]["x"]["shape"] == [5, 7]


def test_fit_counts_weights_and_keeps_to_what_the_model_takes(judged):
    init = "self.linear = nn.Linear(width, width); self.norm = nn.GroupNorm(3, width)"
    text = problem("self.norm(self.linear(x))", init, sizes="rows = 2\nwidth = 3 * 2**15")
    record = judged(text, None, "fit=1KiB", "task=accuracy")
    assert (record["status"], record["shape"]["width"]) == ("pass", 12)


def test_fit_leaves_a_group_more_than_one_channel(judged):
    sizes = "rows = 2\nwidth = 4096\ngroups = 256"
    record = judged(problem("nn.functional.group_norm(x, groups)", sizes=sizes), None, "fit=1KiB", "task=accuracy")
    assert (record["shape"]["width"], record["shape"]["groups"], record["warnings"]) == (64, 16, [])


@pytest.mark.parametrize(
    ("forward", "init", "status", "is_fixed"),
    [
        ("self.norm(x @ self.linear.weight.T + self.linear.bias)", LINEAR, "pass", False),
        ("nn.functional.layer_norm(self.linear(x), [40])", LINEAR, "fail", False),
        ("self.b(self.a(x))", LINEAR.replace("self.linear", "self.a").replace("self.norm", "self.b"), "pass", False),
        ("nn.functional.layer_norm(self.a(x), [40])", LINEAR.replace("self.linear", "self.a"), "fail", False),
        ("nn.functional.layer_norm(self.linear(x), [40])", f"{LINEAR}; self.more = torch.ones(3)", "fail", False),
        ("nn.functional.layer_norm(self.linear(x), [40])", LINEAR.partition(";")[0], "inconclusive", True),
        ("self.norm(x @ self.t + self.linear.bias)", f"{LINEAR}; self.t = self.linear.weight.T.clone()", "pass", True),
        (
            "self.t = getattr(self, 't', self.linear.weight.T * 1)\nreturn self.norm(x @ self.t + self.linear.bias)",
            LINEAR,
            "pass",
            False,
        ),
    ],
)
def test_weights_match_by_seed_and_are_varied_where_they_can_be_paired(judged, forward, init, status, is_fixed):
    record = judged(NORMED, solution(forward, init))
    assert (record["status"], record["benchmark"]["upstream_passed"]) == (status, True)
    assert any("keep their first values" in each for each in record["warnings"]) == is_fixed


def test_a_solution_that_draws_in_another_order_is_told_so(judged):
    record = judged(NORMED, solution("self.norm(self.linear(x))", f"torch.rand(1); {LINEAR}"), "task=accuracy")
    assert (record["status"], record["benchmark"]["upstream_passed"]) == ("pass", False)
    assert "draws its weights in another order" in record["warnings"][0]


def test_labels_and_masks_keep_their_types(judged):
    inputs = "torch.rand(rows, width), torch.randint(0, width, (rows,)), torch.rand(rows) > 0.5"
    text = problem("nn.functional.cross_entropy(x, y, reduction='none') * m", inputs=inputs, arguments="x, y, m")
    record = judged(text, None, "dtype=bf16", "task=accuracy")
    assert record["status"] == "pass"
    assert [each["dtype"] for each in record["plan"]["tensors"].values()] == ["bfloat16", "int64", "bool", "bfloat16"]


def test_dropout_is_off_and_batch_norm_uses_the_batch(judged):
    init = "self.drop = nn.Dropout(0.3); self.norm = nn.BatchNorm1d(width)"
    forward = "(x - x.mean(0)) / (x.var(0, correction=0) + 1e-5).sqrt() * self.norm.weight + self.norm.bias"
    record = judged(problem("self.drop(self.norm(x))", init), solution(f"self.drop({forward})", init))
    assert (record["status"], record["benchmark"]["upstream_passed"]) == ("pass", False)
    assert [each.split()[0] for each in record["warnings"]] == ["Dropout", "Batch"]


@pytest.mark.parametrize(
    ("forward", "inputs", "own"),
    [
        ("x.log()", "torch.rand(rows, width) + 0", "x.abs().log()"),
        ("x.sqrt()", "torch.rand(rows, width)", "x.abs().sqrt()"),
        ("x * 2", "torch.rand(rows, width).triu()", "x.triu() * 2"),
    ],
)
def test_probes_keep_to_where_the_problem_is_defined(judged, forward, inputs, own):
    assert judged(problem(forward, inputs=inputs), solution(own))["status"] == "pass"


@pytest.mark.parametrize(("given", "status"), [("x", "pass"), ("x.half().float()", "fail")])
def test_a_convolution_may_use_a_transform_but_no_lower_precision(judged, given, status):
    init = "self.conv = nn.Conv2d(8, 8, 3)"
    forward = f"torch._nnpack_spatial_convolution({given}, self.conv.weight, self.conv.bias, [0, 0])"
    text = problem("self.conv(x)", init, inputs="torch.rand(16, 8, 16, 16)")
    assert judged(text, solution(forward, init, "torch.backends.nnpack.is_available()"))["status"] == status


def test_a_result_that_ignores_its_input_is_flagged(judged):
    record = judged(problem("x.sum(1, keepdim=True).softmax(1)"), None)
    assert "out does not depend on the inputs: a constant would pass." in record["accuracy"]["weak"]


def test_a_wide_budget_on_a_probe_does_not_make_a_result_constant(write, tmp_path, monkeypatch):
    monkeypatch.setattr("runner.checks.effort.COST_BYTES", 1)  # a costly job has only the blend as its second input
    inputs = "torch.rand(rows, width) * 0.5, torch.rand(rows, width), torch.rand(rows, width)"
    forward = "nn.functional.triplet_margin_loss(x, near, far)"
    write("7_Loss.py", problem(forward, sizes="rows = 64\nwidth = 8192", inputs=inputs, arguments="x, near, far"))
    record = run_job(str(tmp_path / "7_Loss.py"), kernel="reference")
    assert (record["status"], record["accuracy"]["weak"]) == ("pass", [])


def test_a_plain_function_needs_a_problem_without_weights(cli, write):
    write("1_A.py", problem("x.relu()"))
    write("2_B.py", NORMED)
    write("mine.py", "def f(values):\n    return values.relu()")
    assert cli("-m", "+case=1_A.py,2_B.py", "kernel=mine.py:f", "task=accuracy").statuses == ["pass", "unsupported"]


def test_a_solution_that_needs_cuda_is_unavailable(judged):
    record = judged(
        problem("x.relu()"), solution("x", top="raise OSError('CUDA_HOME environment variable is not set')")
    )
    assert record["status"] == "unavailable"


TRITON = """
import triton, triton.language as tl

@triton.jit
def relu(x, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.maximum(tl.load(x + at, at < count), 0), at < count)
"""


@pytest.mark.extra("triton")
def test_a_triton_solution_is_interpreted_on_the_cpu(judged):
    forward = "y = torch.empty_like(x)\nrelu[(triton.cdiv(x.numel(), 512),)](x, y, x.numel(), 512)\nreturn y"
    record = judged(problem("x.relu()"), solution(forward, top=TRITON), "task=all")
    assert (record["status"], record["perf"]) == ("pass", None)


@pytest.mark.slow
def test_a_hunt_finds_the_size_and_its_script_stands_alone(judged, write, tmp_path):
    wrong = solution("y = self.norm(self.linear(x))\ny[32:] = 0\nreturn y", LINEAR)
    record = judged(NORMED, wrong, "task=hunt", "hunt.seconds=30", "hunt.failures=1", "out=run")
    assert record["hunt"]["smallest"]["rows"] == 33
    script = tmp_path / "run" / record["hunt"]["repro"]
    assert "runner" not in script.read_text().replace(str(tmp_path), "")
    assert "AssertionError: out[32" in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    write("new.py", solution("self.norm(self.linear(x))", LINEAR))
    assert subprocess.run([sys.executable, script]).returncode == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [("class Model(:", "line 1: broken Python"), ("rows = 3", "lacks Model, get_inputs, get_init_inputs")],
)
def test_a_file_that_is_no_problem_is_refused(refusal, write, in_empty_folder, text, words):
    write("1_A.py", text)
    assert words in refusal("+case=1_A.py")
