import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from runner.core.job import HuntSettings, as_override
from runner.core.record import Accuracy, Unstored, make_record
from runner.execution.executor import Executor
from runner.hunt.candidates import Candidates
from runner.hunt.repro.script import write_repro
from runner.hunt.space import Space
from runner.hunt.strategies import cheap_version
from runner.ops.draw import RANDOM
from tests.backends.test_sage import THIN
from tests.conftest import environment
from tests.jobs import OPS, make_job
from tests.workers.test_isolation import eventually
from tests.zoo.lurking import LURKING

pytestmark = pytest.mark.slow

# Generous, as these tests stop at what they look for: how soon it is found is for the benchmark to say.
UNTIL_FOUND = ["task=hunt", "hunt.seconds=400", "hunt.failures=1"]
RIGHT = "    return (a.float() @ b.float()).to(a.dtype)\n"


def run_script(result, failure):
    """Where this project cannot be imported."""
    blocker = result.folder / "blocker"
    blocker.mkdir(exist_ok=True)
    for name in ("runner", "backends"):
        (blocker / f"{name}.py").write_text("raise SystemExit(0)")
    env = os.environ | {"PYTHONPATH": str(blocker)}
    return subprocess.run([sys.executable, result.folder / failure["repro"]], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("lurker", LURKING, ids=lambda each: each.name)
def test_a_lurking_fault_does_not_show_at_its_declared_case(isolated, lurker):
    job = make_job(lurker.case, lurker.fields, kernel=lurker.kernel, skip_checks=["lengths"])
    assert isolated(job)["status"] == "pass"


# The benchmark hunts them all.
QUICK = ("k_remainder_dropped", "empty_group_takes_no_weights", "causal_only_when_square", "spins_on_an_empty_sequence")


@pytest.mark.parametrize("lurker", [each for each in LURKING if each.name in QUICK], ids=lambda each: each.name)
def test_a_lurking_fault_is_found_and_shrunk_exactly(cli, lurker, monkeypatch):
    monkeypatch.setattr("runner.hunt.trials.SECONDS_TO_BUILD", 4.0)
    fields = [f"case.{name}={as_override(value)}" for name, value in lurker.fields.items()]
    result = cli(f"+case={lurker.case}", *fields, f"kernel={lurker.kernel}", *UNTIL_FOUND)
    [record] = result.records
    [failure] = record["hunt"]["failures"]
    assert result.status == 1 and lurker.is_smallest(record["hunt"]["smallest"]), result.out
    assert failure["fully_shrunk"] and not failure["flaky"] and "pass" in record["reason"]


def test_the_lurking_kernels_cover_each_kind():
    assert len(LURKING) >= 12 and {each.kind for each in LURKING} == set("BCDEGHK")


FAULTS = {
    "values": ("def f(a, b):\n    a = a * (1 + (len(a) > 8))\n", "fail"),
    "gain": (
        "def f(a, b):\n    a = a if len(a) < 200 or a.shape[1] < 99 else (a.float() * 0.99).double()\n    if a.dtype != b.dtype: return (a @ b.double()).to(b.dtype)\n",
        "fail",
    ),
    "raises": ("def f(a, b):\n    [0][len(a) > 8 and len(a) < 99]\n", "error"),
    "overwrites": ("def f(a, b):\n    if len(a) == 9: b.neg_(); a.neg_()\n", "fail"),
    "reads past the end": (
        "import ctypes\ndef f(a, b):\n    if len(a) == 9: ctypes.string_at(b.data_ptr() + b.nbytes, 2)\n",
        "crash",
    ),
    "stale": (
        "seen = {}\ndef f(a, b):\n    if len(a) == 9: b = seen.setdefault((b.data_ptr(), b.shape), b.clone())\n",
        "fail",
    ),
    "flaky": ("import random\ndef f(a, b):\n    if len(a) == 9 and random.random() < 0.4: a = -a\n", "fail"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_repro_fails_until_the_kernel_is_fixed(cli, tmp_path, fault):
    source, status = FAULTS[fault]
    (tmp_path / "my k.py").write_text(source + RIGHT)
    result = cli("+case=gemm", "case.m=8", "kernel=my k.py:f", "hunt.fix=[n,k]", "hunt.max.m=300", *UNTIL_FOUND)
    [failure] = result.records[0]["hunt"]["failures"]
    assert (failure["status"], failure["flaky"]) == (status, fault == "flaky"), result.out
    assert run_script(result, failure).returncode != 0
    if fault == "values":
        assert cli(f"+case={result.folder / failure['case_file']}", "kernel=my k.py:f").statuses == ["fail"]
        assert "torch " in (result.folder / failure["repro"]).read_text().partition("import")[0]
    (tmp_path / "my k.py").write_text("def f(a, b):\n" + RIGHT)
    assert "The fault is gone" in run_script(result, failure).stdout


@pytest.mark.extra("jax")
def test_a_jax_kernel_gets_a_repro_too(cli, tmp_path):
    source = "import jax.numpy as jnp\ndef f(a, b): return (jnp.float32(a) @ jnp.float32(b) * {}).astype(a.dtype)"
    (tmp_path / "k.py").write_text(source.format("(1 + (len(a) == 2))"))
    result = cli("+case=gemm", "kernel=k.py:f", "backend=jax", "case.m=2", "hunt.fix=[m,n,k]", *UNTIL_FOUND)
    [failure] = result.records[0]["hunt"]["failures"]
    assert "AssertionError: out[" in run_script(result, failure).stderr
    (tmp_path / "k.py").write_text(source.format("1"))
    assert run_script(result, failure).returncode == 0


def test_different_failures_are_reported_once_each(cli, tmp_path):
    (tmp_path / "k.py").write_text(
        "import os\ndef f(a, b):\n    if len(a) > 128: a = a * 2\n    if len(b) == 7: a = a * 3\n    if b.shape[1] == 5: os.abort()\n"
        + RIGHT
    )
    [record] = cli("+case=gemm", "kernel=k.py:f", "task=hunt", "hunt.seconds=400", "hunt.failures=3").records
    found = sorted((each["status"], *(each["smallest"][name] for name in "mnk")) for each in record["hunt"]["failures"])
    assert found == [("crash", 1, 5, 1), ("fail", 1, 1, 7), ("fail", 129, 1, 1)]


def test_one_fault_is_one_failure_however_often_it_is_met(cli, tmp_path):
    (tmp_path / "k.py").write_text("def f(a, b):\n    a = a * (1 + len(a) % 2 * (len(a) > 4))\n" + RIGHT)
    [record] = cli(
        "+case=gemm", "kernel=k.py:f", "task=hunt", "hunt.seconds=400", "hunt.fix=[n,k]", "hunt.max.m=40"
    ).records
    assert record["hunt"]["failed"] > 5 and [each["smallest"]["m"] for each in record["hunt"]["failures"]] == [5]


def test_with_nothing_found_it_says_what_it_tried_within_its_bounds(cli):
    result = cli("+case=gemm", "task=hunt", "hunt.seconds=400", "hunt.fix=[n,k,bias]", "hunt.min.m=10", "hunt.max.m=37")
    hunt = result.records[0]["hunt"]
    assert (result.status, hunt["smallest"], hunt["repro"], hunt["failures"]) == (0, None, None, [])
    assert list(hunt["covered"]) == ["m"] and {10, 15, 16, 17, 33, 37} <= set(hunt["covered"]["m"]) <= {
        *range(10, 38),
        128,
    }
    assert f"Tried {hunt['tried']} shapes" in result.out and "m: 10-37, 128" in result.out


@pytest.mark.parametrize("refusal", ["NotImplementedError", "ValueError", "AssertionError"])
def test_a_hunt_that_is_nearly_all_refusals_is_no_pass(cli, tmp_path, refusal):
    (tmp_path / "k.py").write_text(f"def f(a, b):\n    if len(a) != 128: raise {refusal}\n" + RIGHT)
    result = cli("+case=gemm", "kernel=k.py:f", "task=hunt", "hunt.seconds=400", "hunt.fix=[n,k]", "hunt.max.m=20")
    assert (result.status, result.statuses) == (3, ["unsupported"]) and result.records[0]["hunt"]["passed"] == 1


def test_a_big_slow_shape_is_skipped_not_called_a_hang(cli, tmp_path):
    (tmp_path / "k.py").write_text("import time\ndef f(a, b):\n    time.sleep(len(a) * 2e-4)\n" + RIGHT)
    words = ["case.m=32", "case.n=1", "case.k=1", "hunt.fix=[n,k]", "hunt.min.m=65537", "hunt.max.m=65537"]
    result = cli("+case=gemm", "kernel=k.py:f", "task=hunt", "hunt.seconds=60", "timeout=3", *words)
    assert result.statuses == ["pass"] and result.records[0]["hunt"]["skipped"] >= 1 and "too big or slow" in result.out


def test_a_kernel_that_does_not_load_is_one_plain_error(cli, tmp_path):
    (tmp_path / "k.py").write_text("raise KeyError(1)")
    result = cli("-m", "+case=gemm", "kernel=k.py:f", "task=hunt", "backend=cpu,ascend")
    assert result.statuses[0] == "error" and [record["hunt"] for record in result.records] == [None, None]


STALLS = """
import os, pathlib, time
def f(a, b):
    if len(a) == 1 == b.shape[1]:
        pathlib.Path("stalled").touch()
        time.sleep(600)
    return a @ b * 2
"""


@pytest.mark.parametrize("ending", ["Ctrl-C", "time limit"])
def test_a_shrink_that_is_cut_short_keeps_the_smallest_so_far(cli, tmp_path, ending):
    (tmp_path / "k.py").write_text(STALLS)
    words = ["+case=gemm", "kernel=k.py:f", "task=hunt", "timeout=500", "workers=1", "hunt.fix=[k]", "out=run"]
    limit = f"hunt.seconds={400 if ending == 'Ctrl-C' else 8}"
    parent = subprocess.Popen([sys.executable, "-m", "runner", *words, limit], cwd=tmp_path, env=environment())
    eventually((tmp_path / "stalled").exists)
    if ending == "Ctrl-C":
        parent.send_signal(signal.SIGINT)
    assert parent.wait(timeout=120) == (130 if ending == "Ctrl-C" else 1)
    [failure] = json.loads((tmp_path / "run" / "results.jsonl").read_text())["hunt"]["failures"]
    assert (failure["smallest"]["m"], failure["fully_shrunk"]) == (1, False) and (
        tmp_path / "run" / failure["repro"]
    ).exists()


@pytest.mark.extra("sageattention", "triton")
def test_it_finds_the_tail_fault_of_the_real_sageattention_from_128(cli):
    words = [*THIN[:-1], "case.num_heads=1", "case.num_kv_heads=1", "skip_checks=[large_values,inputs_unchanged]"]
    [record] = cli(*words, "hunt.fix=[batch,num_heads,num_kv_heads,head_dim,scale]", *UNTIL_FOUND).records
    assert record["status"] == "fail" and record["hunt"]["smallest"]["kv_len"] % 64


@pytest.mark.parametrize("op", OPS)
def test_every_op_offers_valid_seeded_shapes_of_every_kind(op):
    def first(count, seed):
        shape = make_job(op).shape
        space = Space(shape, HuntSettings(60, 1), None)
        candidates, shapes = Candidates(space, cheap_version(space, shape), seed, 0), []
        while len(shapes) < count and (chosen := candidates.next()):
            chosen[1].spent += 1
            shapes.append(chosen[0])
        return shapes

    shapes = first(700, seed=1)
    assert len(set(shapes)) == 700 and shapes == first(700, seed=1) != first(700, seed=2)
    numbers = {value for shape in shapes for value in shape.fields().values() if type(value) is int}
    assert {1, 63, 64, 65, 97, 32769, 65537} <= numbers
    if hasattr(shapes[0], "context_len"):
        assert max(spec.numel for shape in shapes for spec in shape.tensor_layout.whole_inputs.values()) > 2**32
        assert any(shape.batch == 96 and shape.longest == 0 for shape in shapes)


def test_a_huge_pool_costs_almost_no_memory():
    code = (
        "import resource; from tests.jobs import run_job\n"
        "assert run_job('paged_decode', {'num_blocks': 2**22})['status'] == 'pass'\n"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    assert (
        int(subprocess.check_output([sys.executable, "-c", code], env=environment())) < 2**20
    )  # KiB, for 32 GiB of caches


TINY = {"batch": 1, "num_heads": 2, "num_kv_heads": 1, "head_dim": 4, "context_len": 5, "q_len": 2, "kv_len": 3}


@pytest.mark.parametrize(
    ("case", "fields", "kernel", "check", "conditions"),
    [
        (
            "paged_decode",
            TINY | {"num_blocks": 2**22},
            "torch",
            "random",
            {"nan_padding": None, "poisoned_output": None},
        ),
        ("paged_decode", TINY | {"strided": True}, "torch", "strides", {"strides": "permuted", "huge_padding": None}),
        ("attention", TINY | {"kv_len": 0, "return_lse": True}, "torch", "guard_pages", {"guard_pages": "after"}),
        ("attention", TINY, "tests.zoo.right_attention:scores_in_scratch", "guard_bands", {"guard_bands": None}),
        ("grouped_gemm", {"dtype": "fp32"}, "torch", "fresh_values", {"reused_output": None}),
        ("paged_mqa_logits", TINY, "torch", "guard_pages", {"guard_pages": "before", "nan_padding": None}),
        ("paged_mla", TINY | {"kv_lora_rank": 4, "rope_dim": 2}, "torch", "cache_update", {"nan_padding": None}),
        ("dsv4_swa", {}, "tests.zoo.right_ragged:swa_prescaled", "cache_update", {"nan_padding": None}),
    ],
)
def test_every_form_of_repro_passes_a_right_kernel(tmp_path, case, fields, kernel, check, conditions):
    inputs = {"probe": RANDOM.key(), "number": 1, "negated": True, "broadcast": []}
    call = {"inputs": inputs, "earlier_inputs": inputs | {"negated": False}, "conditions": conditions}
    job = make_job(case, fields, kernel=kernel)
    record = make_record(job, "fail", "None.", accuracy=Accuracy(failed_checks=[check]), unstored=Unstored(call))
    write_repro(Executor(), job, record, "is right", False, tmp_path / "repro.py")
    done = subprocess.run([sys.executable, tmp_path / "repro.py"], env=environment(), capture_output=True, text=True)
    assert done.stdout == "The fault is gone.\n", done.stderr


WRONG_VALUES = {
    "few inputs": ("+case=gemm", "def f(a, b):\n    return (a.float() @ b.float() * (1 + (len(a) > 8))).to(a.dtype)"),
    "many inputs": ("+case=softmax", "def f(x):\n    return x.softmax(-1) * (1 + (x.shape[1] > 290))"),
}


@pytest.mark.parametrize("kind", WRONG_VALUES)
def test_a_failed_job_prints_the_command_for_a_short_repro(cli, write, kind):
    case, source = WRONG_VALUES[kind]
    write("k.py", source)
    failed = cli(case, "kernel=k.py:f", "task=perf", "perf.seconds=0.01")
    result = cli(*shlex.split(failed.out.partition("Shrink: python -m runner ")[2].splitlines()[0]))
    [failure] = result.records[0]["hunt"]["failures"]
    assert len((result.folder / failure["repro"]).read_text().splitlines()) <= 60
    assert "AssertionError: out[" in run_script(result, failure).stderr
    write("k.py", source.replace("(1 + (", "(1 + 0 * ("))
    assert run_script(result, failure).stdout == "The fault is gone.\n"
