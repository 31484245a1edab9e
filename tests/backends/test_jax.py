import importlib.util
import math
import subprocess
import sys
from types import SimpleNamespace

import pytest

from backends.jax.profiling import device_times_ms
from runner.conformance import BackendConformance
from tests.conftest import environment
from tests.jobs import make_job

pytestmark = pytest.mark.slow


KERNELS = """
import time
import jax, jax.numpy as jnp, numpy as np

def right(a, b):
    return jnp.matmul(a, b, preferred_element_type=jnp.float32).astype(a.dtype)

def slow(a, b):
    time.sleep(0.02)
    return right(a, b)

def wrong(a, b): return right(a[:, 1:], b[1:])
def on_the_host(a, b): return np.asarray(right(a, b))
def raises(a, b): raise ValueError("no good")
def fills_out(a, b, out): ...
"""
RAW_FLASH = """
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

def attention(q, k, v, scale, bias):
    return flash_attention(q, k, v, bias, sm_scale=scale)
"""
OUT_OF_BOUNDS = """
from jax.experimental.pallas.ops.tpu.paged_attention import paged_attention

def decode(q, k_cache, v_cache, block_table, context_lens):
    caches = (cache.transpose(2, 0, 1, 3) for cache in (k_cache, v_cache))
    return paged_attention(q, *caches, context_lens, block_table + 99, pages_per_compute_block=1)
"""
ONE_HEAD = {"batch": 1, "num_heads": 1, "num_kv_heads": 1}


class JaxConformance(BackendConformance):
    _kernels, _plain_kernel, _kernels_can_write = KERNELS, "xla", False


@pytest.mark.extra("jax")
class TestJax(JaxConformance):
    backend, timer = "jax", "wall_clock"

    def test_compiling_is_reported_apart_and_out_is_refused(self, tmp_path):
        timed, refused = self._gemm(tmp_path, ["right", "fills_out"])
        assert timed["perf"]["compile_ms"] > 0 and "CPU" in timed["env"]["device"]
        assert refused["status"] == "unsupported"


@pytest.mark.hardware
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="needs a TPU")
class TestTpuHardware(JaxConformance):
    backend, timer = "tpu", "profiler_device_events"


@pytest.mark.extra("jax")
def test_inputs_are_bit_identical_to_the_torch_backends(cli, tmp_path):
    (tmp_path / "k.py").write_text(
        "import hashlib, numpy, torch\n"
        "def digest(q, k_cache, k_scale, weights, block_table, context_lens):\n"
        "    parts = [x.view(torch.uint8) if torch.is_tensor(x) else x for x in locals().values()]\n"
        "    raise ValueError(hashlib.sha256(b''.join(numpy.asarray(x).tobytes() for x in parts)).hexdigest())\n"
    )
    on_cpu, on_jax = cli("-m", "+case=paged_mqa_logits", "kernel=k.py:digest", "backend=cpu,jax").records
    assert on_cpu["reason"] == on_jax["reason"] and on_cpu["reason"].startswith("ValueError")


@pytest.mark.extra("jax")
@pytest.mark.parametrize(
    ("case", "fields", "options"),
    [
        ("attention", ONE_HEAD | {"bias": True, "causal": True, "kv_len": 256}, {}),
        ("attention", ONE_HEAD | {"causal": True, "window": 40, "return_lse": True}, {"implementation": "splash"}),
        ("paged_decode", {"batch": 2, "num_kv_heads": 1, "context_len": [37, 16]}, {}),
        ("gemm", {"k": 384}, {}),
        ("grouped_gemm", {"group_sizes": [100, 0, 27, 1]}, {}),
    ],
    ids=["flash", "splash", "paged", "matmul", "gmm"],
)
def test_pallas_passes_interpreted(isolated, case, fields, options):
    record = isolated(make_job(case, fields, backend="jax", kernel="pallas", options=options, task="all"))
    assert record["status"] == "pass" and record["perf"] is None, record["reason"]
    assert record["skip_checks"] == (["nan_padding"] if case == "paged_decode" else [])


@pytest.mark.extra("jax")
def test_pallas_refuses_what_it_cannot_run_or_would_get_wrong(isolated):
    ragged = isolated(make_job("ragged_paged_attention", backend="jax", kernel="pallas"))
    assert ragged["status"] == "unsupported" and "interpreter cannot run it" in ragged["reason"]
    remainder = isolated(make_job("gemm", {"k": 384}, backend="jax", kernel="pallas", options={"block_k": 256}))
    assert remainder["status"] == "unsupported" and "drops the rest" in remainder["reason"]


@pytest.mark.extra("jax")
def test_uncorrected_flash_fails_and_the_diagnosis_says_why(isolated, tmp_path):
    (tmp_path / "k.py").write_text(RAW_FLASH)
    record = isolated(
        make_job(
            "attention", ONE_HEAD | {"bias": True}, backend="jax", kernel=f"{tmp_path}/k.py:attention", interpret=True
        )
    )
    assert record["status"] == "fail" and "the result matches bias added before scaling" in record["reason"]


@pytest.mark.extra("jax")
def test_the_interpreter_checks_bounds(isolated, tmp_path):
    (tmp_path / "k.py").write_text(OUT_OF_BOUNDS)
    record = isolated(
        make_job("paged_decode", {"context_len": 16}, backend="jax", kernel=f"{tmp_path}/k.py:decode", interpret=True)
    )
    assert record["status"] == "crash" and "Out-of-bounds" in record["reason"], record["reason"]


@pytest.mark.extra("jax")
def test_a_plan_lowers_full_size_kernels_for_a_named_chip(cli):
    result = cli("+suite=jaxbench", "backend=tpu", "kernel=pallas", "task=plan", "options.chip=v5p")
    planned = {record["case"].partition("_")[0] for record in result.records if record["status"] == "planned"}
    assert planned == {"1p", "2p", "4p", "6p", "7p", "8p", "11p"}
    [rejected] = cli("+case=gemm", "backend=tpu", "kernel=pallas", "task=plan", "options.block_n=64").records
    assert rejected["status"] == "unsupported" and "block shape (256, 64)" in rejected["reason"]


def test_both_suites_have_the_same_36_cases_at_the_published_sizes(cli):
    full, small = (cli(f"+suite={name}", "task=plan").latest for name in ("jaxbench", "jaxbench_small"))
    assert [(each["case"], each["op"]) for each in full] == [(each["case"], each["op"]) for each in small]
    assert len(full) == 36 and {each["status"] for each in full + small} == {"planned"}
    tensors = {each["case"]: each["plan"]["tensors"] for each in full}
    assert tensors["7p_Ragged_Paged_Attention"]["q"]["shape"] == [4096, 64, 128]
    assert math.prod(tensors["52p_HCA_decode_large_batch"]["kv_cache"]["shape"][1:]) == 2 * 1024 * 4 * 128


@pytest.mark.extra("jax")
@pytest.mark.skipif(bool(importlib.util.find_spec("libtpu")), reason="needs a machine without a TPU")
def test_the_cpu_is_never_taken_for_a_tpu(cli):
    result = cli("+case=gemm", "backend=tpu")
    assert result.status == 3 and "JAX has no TPU here" in result.out


def test_without_jax_the_rest_works(cli, tmp_path):
    (tmp_path / "absent").mkdir()
    (tmp_path / "absent" / "jax.py").write_text("raise ModuleNotFoundError(name='jax')")
    result = cli("-m", "+case=gemm", "backend=cpu,jax,tpu", env=environment(tmp_path / "absent"))
    assert result.statuses == ["pass", "unavailable", "unavailable"] and "pip install jax" in result.out


def test_a_tpus_time_is_that_of_its_own_events():
    def plane(name, line, *spans):
        events = [SimpleNamespace(start_ns=start * 1e6, duration_ns=length * 1e6) for start, length in spans]
        return SimpleNamespace(name=name, lines=[SimpleNamespace(name=line, events=events)])

    planes = [
        plane("/host:CPU", "XLA Modules", (0, 99)),
        plane("/device:TPU:0", "XLA Ops", (0, 50)),
        plane("/device:TPU:0", "XLA Modules", (0, 2), (1, 2), (10, 1), (15, 3)),
    ]
    assert device_times_ms(planes, 2) == [3, 4] and device_times_ms(planes, 3) == [] == device_times_ms(planes[:2], 1)


@pytest.mark.extra("jax")
def test_a_real_profile_can_be_read():
    code = (
        "import jax; from backends.jax.profiling import trace\n"
        "planes = trace(lambda: jax.jit(abs)(1.0).block_until_ready(), 2)\n"
        "assert any(e.duration_ns > 0 <= e.start_ns for p in planes if p.name for l in p.lines if l.name for e in l.events)"
    )
    assert subprocess.run([sys.executable, "-c", code], env=environment()).returncode == 0


@pytest.mark.extra("jax")
def test_backward_passes_go_through_jax_vjp(isolated, tmp_path):
    (tmp_path / "k.py").write_text(
        "import jax\n"
        "f = jax.jit(lambda q, k, v, causal, layout: jax.nn.dot_product_attention(q, k, v, is_causal=causal), static_argnums=(3, 4))\n"
        "g = lambda q, k, v, causal, layout: f(jax.lax.stop_gradient(q), k, v, causal, layout)\n"
    )
    fields, keys = {"batch": 1, "num_heads": 2, "num_kv_heads": 1, "causal": True}, {"backend": "jax", "grad": True}
    right, wrong = (
        isolated(
            make_job("attention", fields | {"layout": "NHD"}, kernel=f"{tmp_path}/k.py:{name}", fail_fast=True, **keys)
        )
        for name in "fg"
    )
    assert right["status"] == "pass" and wrong["reason"].startswith("Failed random: grad_q")
    assert "no backward pass" in isolated(make_job("gemm", kernel="pallas", **keys))["reason"]
