"""What a TPU does differently, imitated on the CPU."""

import subprocess
import sys

import pytest
import torch

from runner.execution.executor import Executor
from tests.conftest import ROOT, environment
from tests.jobs import make_job

pytestmark = [pytest.mark.slow, pytest.mark.extra("jax")]

# Only one process at a time can open it, unless JAX is told to keep to the CPU.
ONE_PROCESS = """
import os
from backends.jax.backend import JaxBackend
from tests.standins.device import hold_lock

class OneProcess(JaxBackend):
    def open(self):
        self.lock = hold_lock("libtpu_lockfile", "The TPU is already in use by another process")
        super().open()
"""
KERNELS = """
import os, jax.numpy as jnp

def right(a, b):
    return jnp.matmul(a, b, precision="highest")

def by_default(a, b):
    return right(*(each.astype(jnp.bfloat16).astype(jnp.float32) for each in (a, b)))
"""
GPU_KERNEL = """
from jax.experimental.pallas.ops.gpu.softmax import softmax as library_softmax

def softmax(x):
    return library_softmax(x)
"""


def test_backends_that_share_a_tpu_take_turns(cli, write):
    write("mine/one_process.py", ONE_PROCESS)
    write("mine/libtpu.py", "")
    for name in ("jax", "tpu"):
        real = (ROOT / "conf" / "backend" / f"{name}.yaml").read_text()
        write(f"mine/backend/{name}.yaml", "_target_: one_process.OneProcess\n" + real.partition("\n")[2])
    words = ["-m", "+case=gemm", "case.m=1,2", "backend=jax,tpu", "workers=2", "task=accuracy"]
    assert cli("--config-dir", "mine", *words, env=environment("mine")).statuses == ["pass"] * 4


def test_a_plan_keeps_jax_to_the_cpu(cli, write, tmp_path):
    write("k.py", "import os\nopen('seen', 'w').write(os.environ.get('JAX_PLATFORMS', ''))\ndef f(a, b): ...")
    assert cli("+case=gemm", "backend=tpu", "task=plan", "kernel=k.py:f").statuses == ["planned"]
    assert (tmp_path / "seen").read_text() == "cpu"


def test_operands_rounded_to_bfloat16_get_their_own_hint(cli, write):
    write("k.py", KERNELS)
    words = ["-m", "+case=gemm", "dtype=fp32", "backend=jax", "kernel=k.py:by_default", "task=accuracy"]
    plain, declared = cli(*words, "precision=[],bf16_operands").records
    assert plain["accuracy"]["precision_hint"] == ["bf16_operands"] and "HIGHEST" in plain["reason"]
    assert declared["status"] == "pass"


PRODUCTS = """
import jax, jax.numpy as jnp
from backends.jax import pallas_attention, pallas_products

for dtype in ("float32", "bfloat16"):
    a, q = jnp.ones((128, 128), dtype), jnp.ones((1, 1, 128, 128), dtype)
    calls = [
        lambda: pallas_products.gemm(a, a, dtype),
        lambda: pallas_products.grouped_gemm(a, a[None], jnp.array([128]), dtype),
        *(pallas_attention.attention.prepare(q, q, q, 1.0, False, None, None, False, "HND", each)["run"] for each in ("flash", "splash")),
    ]
    print(*("HIGHEST" in str(jax.make_jaxpr(call)()) for call in calls))
"""


def test_the_pallas_adapters_ask_for_float32_products_in_float32_alone():
    done = subprocess.run([sys.executable, "-c", PRODUCTS], env=environment(), capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 4 + ["False"] * 4, done.stderr


def test_a_pallas_gpu_kernel_is_interpreted(cli, write):
    write("k.py", GPU_KERNEL)
    result = cli("+case=softmax", "backend=jax", "kernel=k.py:softmax", "interpret=true")
    assert result.statuses == ["pass"], result.out


def inexact(function, last_places):
    return lambda x: function(x) * (1 + last_places * 2**-23 * torch.sin(x.clamp(-1e4, 1e4) * 977))


def softmax(x):
    weights = inexact(torch.exp, 116)(x - x.amax(-1, keepdim=True))
    return weights / weights.sum(-1, keepdim=True)


def attention(q, k, v, scale, return_lse):
    scores = q @ k.mT * scale
    top = scores.amax(-1, keepdim=True)
    total = inexact(torch.exp, 116)(scores - top).sum(-1, keepdim=True)
    return softmax(scores) @ v, (top + inexact(torch.log, 4030)(total))[..., 0]


@pytest.mark.parametrize(("case", "fields"), [("softmax", {}), ("attention", {"return_lse": True, "num_kv_heads": 4})])
def test_a_chips_inexact_exp_and_log_pass_on_that_chip_alone(case, fields):
    job, executor = make_job(case, fields, dtype="fp32", kernel=f"{__name__}:{case}"), Executor()
    assert executor.run(job).status == "fail"
    executor.open(job.backend).function_errors = (116, 4030.5)
    record = executor.run(job)
    assert record.status == "pass", record.reason
