"""Ops that are unlike the bundled ones, written with runner.extend: each gets the right verdict for its kernels."""

import subprocess
import sys
from textwrap import dedent, indent

import pytest

OP = """
from dataclasses import dataclass
import torch
from runner.extend import Expected, Shape, Size, TensorSpec, expected_sum, plain_inputs

@dataclass(frozen=True, kw_only=True)
class Mine(Shape):
    op, counts, extents, updates = "mine", ("rows",), ("width",), {updates!r}
    rows: Size
    width: Size

    def like_x(self, dtype=None):
        return TensorSpec((self.rows, self.width), dtype or self.dtype)

    def inputs(self):
        return dict(x=self.like_x(), {inputs})

    def outputs(self):
        return dict({outputs})

    def flops(self):
        return self.rows * self.width

INPUTS = plain_inputs(probed="x")

def reference(shape, tensors, arithmetic, device):
    x = tensors["x"].double()
    exact = lambda value, terms=1, spread=None: expected_sum(value, arithmetic, terms, spread)
{reference}
"""


@pytest.fixture
def define(write):
    def define(reference, kernels, inputs="", outputs="out=self.like_x()", updates=None):
        body = indent(dedent(reference), "    ")
        write("conf/mine_op.py", OP.format(reference=body, inputs=inputs, outputs=outputs, updates=updates))
        write("conf/op/mine.yaml", "_target_: mine_op.Mine")
        write("conf/case/mine.yaml", "{op: mine, dtype: bf16, rows: 6, width: 40}")
        write("k.py", "import torch\n" + dedent(kernels))

    yield define
    sys.modules.pop("mine_op", None)


@pytest.fixture
def run(cli):
    def run(*kernels, words=("task=accuracy",)):
        names = ",".join(f"k.py:{name}" for name in kernels)
        result = cli("--config-dir", "conf", "-m", "+case=mine", f"kernel={names}", *words)
        assert result.folder, result.err
        return result.latest

    return run


def verdicts(records):
    return [next(iter((each["accuracy"] or {}).get("failed_checks", [])), each["status"]) for each in records]


def test_an_op_need_not_be_odd(define, run):
    kernels = """
        relu = lambda x: x.relu()
        seen = {}
        def stale(x): return seen.setdefault((x.data_ptr(), x.shape), x.relu())
    """
    define("return dict(out=exact(x.relu()))", kernels)
    assert verdicts(run("relu", "stale", words=["perf.seconds=0.01"])) == ["pass", "fresh_values"]


def test_a_second_result_may_change_its_sign(define, run):
    kernels = "right = lambda x: (2 * x, 4 * x)\nwrong = lambda x: (2 * x, 4 * x.abs())"
    define("return dict(out=exact(2 * x), more=exact(4 * x))", kernels, outputs="out=self.like_x(), more=self.like_x()")
    right, wrong = run("right", "wrong")
    assert right["status"] == "pass" and list(right["accuracy"]["outputs"]) == ["out", "more"]
    assert wrong["accuracy"]["failures"][0]["result"] == "more"


def test_every_named_result_is_guarded_and_poisoned(define, run):
    kernels = """
        returns = lambda x: (2 * x, 3 * x)
        by_name = lambda x: {"dy": 3 * x, "dx": 2 * x}
        def fills(x, dx, dy): dx.copy_(2 * x), dy.copy_(3 * x)
        def fills_one(x, dy):
            dy.copy_(3 * x)
            return 2 * x
        def adds(x, dx, dy): dx.copy_(2 * x), dy.add_(3 * x)
        def overruns(x, dx, dy):
            import ctypes
            fills(x, dx, dy)
            ctypes.memset(dy.data_ptr() + dy.nbytes, 1, 2)
        too_few = lambda x: 2 * x
    """
    define("return dict(dx=exact(2 * x), dy=exact(3 * x))", kernels, outputs="dx=self.like_x(), dy=self.like_x()")
    records = run("returns", "by_name", "fills", "fills_one", "adds", "overruns", "too_few")
    assert verdicts(records) == ["pass"] * 4 + ["poisoned_output", "guard_bands", "result_type"]
    assert "after the end of dy" in records[5]["reason"] and "(dx, dy)" in records[6]["reason"]


@pytest.mark.parametrize("outputs", ["", "r=self.like_x()"])
def test_an_update_in_place_is_judged_and_restored_between_timed_calls(define, run, outputs):
    kernels = "def add(x, r): r += x\ndef forgets(x, r): pass\ndef twice(x, r): r += 2 * x"
    reference = "r = tensors['r'].double()\nreturn dict(r=exact(r + x, 2, r.hypot(x)))"
    define(reference, kernels, inputs="r=self.like_x()", outputs=outputs, updates="r")
    records = run("add", "forgets", "twice", words=["perf.seconds=0.01"])
    assert verdicts(records) == ["pass", "random", "random"] and records[0]["perf"]["median_ms"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int64", "int8", "uint16", "bool", "float64", "float8_e5m2"])
def test_tensors_may_have_any_dtype_and_no_axes(define, run, dtype):
    kernels = """
        right = lambda x, n, s: (x.float() * s, n.clone())
        def wrong(x, n, s):
            copy = n.clone()
            copy.view(torch.uint8)[-1, -1] ^= 1
            return x.float() * s, copy
    """
    reference = "return dict(out=exact(x * tensors['s']), same=Expected(tensors['n'].double(), torch.zeros(())))"
    inputs = f"n=self.like_x('{dtype}'), s=TensorSpec((), 'float32')"
    define(reference, kernels, inputs, f"out=self.like_x('float32'), same=self.like_x('{dtype}')")
    assert verdicts(run("right", "wrong", words=["task=accuracy", "case.strided=true"])) == ["pass", "random"]


def test_large_integers_are_compared_exactly(define, run):
    kernels = "right = lambda x: (x > 0) + 2**60\nwrong = lambda x: torch.full(x.shape, 2**60)"
    define("return dict(out=exact((x > 0) + 2**60))", kernels, outputs="out=self.like_x('int64')")
    assert verdicts(run("right", "wrong")) == ["pass", "random"]


def test_a_reference_of_nan_passes_nothing(define, run):
    define("return dict(out=exact(x * torch.nan))", "constant = lambda x: torch.ones_like(x)")
    [record] = run("constant")
    assert (record["status"], record["blame"]) == ("error", "reference") and "only NaN" in record["reason"]


def test_infinity_is_compared_by_position(define, run):
    kernels = """
        right = lambda x: x.masked_fill(x < 0, -torch.inf)
        finite = lambda x: x.masked_fill(x < 0, -3e38)
        other_sign = lambda x: x.masked_fill(x < 0, torch.inf)
        nan = lambda x: x.masked_fill(x < 0, torch.nan)
    """
    define("return dict(out=exact(x.masked_fill(x < 0, -torch.inf)))", kernels)
    assert verdicts(run("right", "finite", "other_sign", "nan")) == ["pass", "random", "random", "random"]


def test_each_result_is_judged_in_its_own_format(define, run):
    kernels = "right = lambda x: (x, x.float() / 3)\nnarrow = lambda x: (x, (x / 3).float())"
    outputs = "out=self.like_x(), third=self.like_x('float32')"
    define("return dict(out=exact(x), third=exact(x / 3))", kernels, outputs=outputs)
    assert verdicts(run("right", "narrow")) == ["pass", "random"]


def test_resume_reruns_a_job_whose_reference_has_changed(define, run):
    words = ["task=accuracy", "out=run", "resume=true"]
    define("return dict(out=exact(2 * x))", "double = lambda x: 2 * x")
    assert verdicts(run("double", words=words)) == ["pass"]
    define("return dict(out=exact(3 * x))", "double = lambda x: 2 * x")
    assert verdicts(run("double", words=words)) == ["random"]


@pytest.mark.parametrize("error", ["NotImplementedError", "AssertionError", "ModuleNotFoundError"])
@pytest.mark.parametrize("task", ["accuracy", "hunt"])
def test_an_exception_of_the_reference_is_not_blamed_on_the_kernel(define, run, error, task):
    define(f"raise {error}('not yet')", "same = lambda x: x")
    [record] = run("same", words=[f"task={task}"])
    assert (record["status"], record["blame"]) == ("error", "reference")
    assert "not the kernel" in record["reason"] and f"{error}: not yet" in record["reason"]


def test_a_result_may_be_one_long_axis(define, run):
    kernels = "right = lambda x: 2 * x[0]\ndef wrong(x):\n    out = 2 * x[0]\n    out[-1] += 99\n    return out"
    define("return dict(out=exact(2 * x[0]))", kernels, outputs="out=TensorSpec((self.width,), self.dtype)")
    right, wrong = run("right", "wrong", words=["task=perf", "perf.seconds=0.01", "case.rows=1", "case.width=2097153"])
    assert right["status"] == "pass" and "out at element 2097152 is" in wrong["reason"]


def test_a_result_may_be_a_scalar(define, run):
    kernels = "right = lambda x: x.float().abs().sum()\nwrong = lambda x: x[1:].float().abs().sum()"
    define("return dict(total=exact(x.abs().sum(), x.numel()))", kernels, outputs="total=TensorSpec((), 'float32')")
    right, wrong = run("right", "wrong")
    assert right["status"] == "pass" and wrong["reason"].startswith("Failed random: total is ")


def test_no_gradient_survives_into_the_next_call(define, run):
    kernels = """
        def by_autograd(x):
            x.requires_grad_().float().square().sum().backward()
            return x.grad
    """
    define("return dict(out=exact(2 * x))", kernels)
    assert verdicts(run("by_autograd")) == ["pass"]


KERNEL_FILES = {
    "package/kernels.py:gemm": "from .parts import product\n\ndef gemm(a, b):\n    return product(a, b)",
    "operator_file.py:gemm": dedent("""
        import torch
        from package.parts import product

        @torch.library.custom_op("mine::gemm", mutates_args=())
        def gemm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
            return product(a, b)
    """),
}
PRODUCT = "def product(a, b):\n    return (a.float() @ b.float() * (1 + (len(a) > {}))).to(a.dtype)"


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNEL_FILES)
def test_a_repro_fails_for_a_wrong_kernel_and_passes_once_it_is_fixed(cli, write, tmp_path, kernel):
    write(kernel.partition(":")[0], KERNEL_FILES[kernel])
    write("package/__init__.py", "")
    write("package/parts.py", PRODUCT.format(2))
    result = cli("+case=gemm", f"kernel={kernel}", "task=hunt", "hunt.failures=1", "hunt.seconds=400")
    script = result.folder / result.records[0]["hunt"]["repro"]

    def run_script():
        return subprocess.run([sys.executable, "-I", script], cwd="/", capture_output=True, text=True)

    assert "AssertionError: out[" in run_script().stderr and "runner" not in script.read_text()
    write("package/parts.py", PRODUCT.format(10**9))
    assert run_script().stdout == "The fault is gone.\n"
