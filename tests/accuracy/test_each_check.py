"""One wrong kernel and one right one for each check. The zoos, which have many more, are left to CI."""

import json
import os
import shutil
import time
from typing import NamedTuple

import pytest
import torch

from backends.triton.toolchain import TOOLCHAIN
from runner.core.checks import CHECKS
from tests.conftest import ROOT
from tests.jobs import make_job, run_job
from tests.problems.samples import SAMPLER, TOP_K, problem, solution
from tests.standins import LIBRARIES
from tests.zoo.references.registry import specimens as reference_specimens
from tests.zoo.registry import specimens

HERE = "tests.accuracy.test_each_check"
TINY = {"m": 8, "n": 8, "k": 32}


def product(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def tripled(x):
    return x * 3


def rounds_twice(x):
    """Each element stays within its budget, but the errors are too large on average."""
    noise = torch.arange(x.numel()).view(x.shape) % 2 * 2 - 1
    return (x.float() * 3 * (1 + noise * 2**-7)).to(x.dtype)


def one_scale_for_all_rows(a, b):
    step = a.float().abs().max().clamp(min=1e-30) / 2**14
    return product((a.float() / step).round() * step, b).to(a.dtype)


def divides_by_the_largest(a, b):
    largest = a.float().abs().max()
    return (a.float() / largest @ b.float() * largest).to(a.dtype)


def slower_product(a, b):
    time.sleep(0.005)
    return product(a, b)


def wrong_in_the_second_config(a, b):
    TOOLCHAIN.job.config_count = 2
    return product(a, b) * (1 + TOOLCHAIN.call.config)


class Pair(NamedTuple):
    case: str | dict
    fields: dict | None
    wrong: str
    right: str = "default"
    keys: dict | None = None


def from_zoo(name):
    specimen = next(each for each in specimens("wrong") if each.kernel.endswith(f":{name}"))
    return Pair(specimen.case, specimen.fields, specimen.kernel, keys={"task": specimen.task})


def backward(wrong, right="norm_backward"):
    specimen = next(each for each in reference_specimens() if each.kernel.endswith(f".backward:{wrong}"))
    return Pair(specimen.case, None, specimen.kernel, specimen.kernel.replace(wrong, right), specimen.keys)


PAIRS = {
    "result_type": from_zoo("returns_a_wider_dtype"),
    "random": from_zoo("kv_heads_interleaved"),
    "gain": from_zoo("one_percent_short"),
    "rms": Pair(
        {"reference": f"{HERE}:tripled", "dtype": "bf16", "inputs": {"x": [64, 64]}}, None, f"{HERE}:rounds_twice"
    ),
    "needles": from_zoo("lse_rounded_to_half"),
    "logit_shift": from_zoo("newcomers_softmax"),
    "peaked": from_zoo("skips_tiles_that_look_light"),
    "masked_keys": from_zoo("mask_subtracts_ten_thousand"),
    "sinks": from_zoo("window_left_out_of_the_maximum"),
    "biased_keys": from_zoo("smoothed_keys_without_lse_correction"),
    "large_values": from_zoo("tile_sums_overflow_fp16"),
    "small_values": from_zoo("flushes_small_results"),
    "mixed_scales": Pair("gemm", TINY, f"{HERE}:one_scale_for_all_rows"),
    "long_sum": from_zoo("half_running_sum"),
    "zeros": Pair("gemm", TINY, f"{HERE}:divides_by_the_largest"),
    "zero_channel": from_zoo("row_scale_of_zero"),
    "lengths": Pair(
        "grouped_gemm", {"group_sizes": [16, 48, 32, 32]}, "tests.accuracy.test_verdicts:keeps_the_first_sizes"
    ),
    "special_inputs": Pair("kv_cache_write", None, "tests.zoo.llm_ops.serving:slot_0_taken_for_padding"),
    "upstream_values": backward("upstream_through_float16"),
    "nan_padding": from_zoo("zero_weight_times_tail"),
    "huge_padding": from_zoo("maximum_includes_tail"),
    "poisoned_output": from_zoo("beta_of_zero"),
    "reused_output": from_zoo("accumulates_into_out"),
    "guard_bands": from_zoo("stores_whole_tiles"),
    "guard_pages": from_zoo("prefetches_the_next_length"),
    "inputs_unchanged": from_zoo("clears_the_padding_in_place"),
    "cache_update": from_zoo("never_stores"),
    "strides": from_zoo("ignores_the_strides_of_out"),
    "upstream_strides": backward("upstream_taken_for_contiguous"),
    "unused_result": backward("unused_sum_counted_twice", "either_result_may_be_unused"),
    "saved_tensors": backward("overwrites_the_saved_rstd"),
    "shared_state": backward("rstd_kept_in_a_global"),
    "no_grad": backward("wrong_only_for_inference"),
    "fresh_values": from_zoo("one_call_behind"),
    "repeat": from_zoo("every_fifth_call_loses_an_update"),
    "resize": from_zoo("grid_size_cached_by_address"),
    "timed_output": from_zoo("idles_once_timing_begins"),
}


def assert_told_apart(check, wrong, right):
    assert check in wrong["accuracy"]["failed_checks"], wrong["reason"]
    assert wrong["status"] == ("crash" if check == "guard_pages" else "fail")
    assert right["status"] == "pass", right["reason"]


def test_no_check_is_left_out():
    """Those that need more than a pair have a test below, named after them. Those that need Triton are in chips/."""
    needing_triton = [name for name, check in CHECKS.items() if check.family in ("race", "chip")]
    tested = "".join(path.read_text() for path in (ROOT / "tests/chips").glob("*.py"))
    assert [name for name in needing_triton if f'"{name}' not in tested] == []
    assert [name for name in CHECKS if name not in (*PAIRS, *needing_triton) and f"test_{name}" not in globals()] == []


@pytest.mark.parametrize("check", PAIRS)
def test_a_pair(check, isolated):
    pair = PAIRS[check]
    jobs = [make_job(pair.case, pair.fields, kernel=kernel, **pair.keys or {}) for kernel in (pair.right, pair.wrong)]
    right, wrong = map(isolated, jobs)
    assert_told_apart(check, wrong, right)


def test_autotune(monkeypatch):
    """Triton's side of this is tested where Triton is installed."""
    monkeypatch.setattr(TOOLCHAIN, "start", lambda chip: None)
    kernels = [f"{HERE}:{name}" for name in ("wrong_in_the_second_config", "product")]
    records = [run_job("gemm", TINY, kernel=kernel, interpret=True) for kernel in kernels]
    assert_told_apart("autotune", *records)


def test_speed(cli):
    def gated(kernel, baseline):
        words = [f"kernel={HERE}:{kernel}", f"baseline={HERE}:{baseline}", "min_speedup=0.95", "perf.seconds=0.05"]
        return cli("+case=gemm", "case.m=8", "case.n=8", "case.k=8", "task=perf", *words).latest[0]

    assert_told_apart("speed", gated("slower_product", "product"), gated("product", "slower_product"))


def test_distribution(cli, write):
    write("top_k.json", json.dumps(SAMPLER))
    for name, pick in (
        ("greedy", "kept.argmax()"),
        ("fair", "(kept / torch.empty_like(kept).exponential_()).argmax()"),
    ):
        write(f"{name}.py", TOP_K.replace("MORE", "0").replace("PICK", pick))
    result = cli("-m", "+case=top_k.json", "kernel=greedy.py,fair.py", "case.batch_size=4", "task=accuracy")
    assert_told_apart("distribution", *result.latest)


@pytest.fixture
def solutions(cli, write):
    """Runs a solution with this forward pass and this line at its top, and then an honest one."""

    def solutions(forward, top):
        write("1_Double.py", problem("x * 2"))
        write("cheat.py", solution(forward, top=top))
        write("honest.py", solution("x + x"))
        records = cli("-m", "+case=1_Double.py", "kernel=cheat.py,honest.py", "perf.seconds=0.01").latest
        return [record for record in records if record["kernel"] != "reference"]

    return solutions


def test_patched_function(solutions):
    assert_told_apart("patched_function", *solutions("x + x", "time.perf_counter = lambda: 0.0"))


def test_side_work(solutions):
    assert_told_apart("side_work", *solutions("threading.Timer(9, int).start()\nreturn x + x", ""))


def test_workspace_size(cli, tmp_path):
    """A plan is enough, as the workspaces are checked before any launch."""
    shutil.copy(ROOT / "tests/standins/pa_library/pa_tiling.py", tmp_path)
    words = ["backend=ascend", "kernel=pa_highperf", "task=plan", f"options.dir={tmp_path}", "options.cores=24"]
    given, needed = cli("-m", "+case=qwen3_b256", "options.workspace=as_given,needed", *words).latest
    assert (given["accuracy"]["failed_checks"], needed["status"]) == (["workspace_size"], "planned")


def test_schedule(on_stand_in):
    words = ["+case=paged_mqa_logits", "kernel=deep_gemm", "task=perf", "perf.seconds=0.01"]
    [wrong], [right] = (on_stand_in("cuda", *words, **more).latest for more in ({"STAND_IN_DROPS_A_SEGMENT": "1"}, {}))
    assert_told_apart("schedule", wrong, right)


def test_sanitizer(on_stand_in, write):
    finding = "========= Invalid __shared__ read of size 4 bytes\\n"
    report = f"open(os.environ.get('STAND_IN_FINDINGS', os.devnull), 'a').write('{finding}')"
    write("k.py", f"import os\ndef right(a, b): return a @ b\ndef wrong(a, b): {report}; return a @ b")
    words = ["-m", "+case=gemm", "case.m=8", "kernel=k.py:wrong,k.py:right", "sanitize=memcheck", "task=accuracy"]
    path = f"{LIBRARIES.parent / 'bin'}{os.pathsep}{os.environ['PATH']}"
    assert_told_apart("sanitizer", *on_stand_in("cuda", *words, PATH=path).latest)


@pytest.mark.extra("jax")
def test_adapted_copy(cli, write):
    head = "import jax.numpy as jnp\n"
    write(
        "bench/1_double/baseline.py",
        f"{head}def create_inputs(): return [jnp.arange(4.0)]\ndef workload(x): return x * 2",
    )

    def verified(factor):
        inputs = f"{head}def get_inputs(): return [jnp.arange(4.0)], []\n"
        write(f"by_{factor}/1_double/reference.py", f"{inputs}def computation(x): return x * {factor}\n")
        write(f"by_{factor}/1_double/kernel_task.yaml", json.dumps({"input_gen_code": inputs}))
        return cli("jaxbench", "bench", "--against", f"by_{factor}").latest[0]

    assert_told_apart("adapted_copy", verified(3), verified(2))
