import pytest

pytestmark = [pytest.mark.slow, pytest.mark.extra("jax")]

SOURCE = """
import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu


def double(x, block=128, is_early=False):
    def body(source, out, buffer, semaphore):
        copy = tpu.make_async_copy(source.at[:, pl.ds(pl.program_id(0) * block, block)], buffer, semaphore)
        copy.start()
        if is_early:
            buffer[...] = jax.numpy.zeros_like(buffer)
        copy.wait()
        out[...] = 2 * buffer[...]

    scratch = [tpu.VMEM((len(x), block), x.dtype), tpu.SemaphoreType.DMA]
    how = dict(in_specs=[pl.BlockSpec(memory_space=pl.ANY)], out_specs=pl.BlockSpec((len(x), block), lambda i: (0, i)))
    return pl.pallas_call(body, x, grid=(x.shape[1] // block,), scratch_shapes=scratch, **how)(x)
"""


@pytest.fixture
def run(cli, write):
    write("k.py", SOURCE)
    write("plain.py", "def double(x):\n    return 2 * x")
    write("case.yaml", "reference: plain.py:double\ndtype: float32\nrows: 8\ninputs: {x: [rows, 256]}")
    return lambda *words: cli("-m", "+case=case.yaml", "backend=jax", "kernel=k.py:double", *words).latest


def test_a_block_that_no_tpu_takes_fails_to_compile(run):
    right, narrow = run("chip=v5e", "options.block=128,64")
    assert right["status"] == "pass" and right["plan"]["launches"][0]["shared_bytes"] == 3 * 8 * 128 * 4
    assert narrow["accuracy"]["failed_checks"] == ["compile"] and "divisible by 8 and 128" in narrow["reason"]


def test_a_plan_fails_buffers_that_alone_pass_the_chips_vmem(run):
    larger, smaller = run("task=plan", "case.rows=65536", "chip=v6e,v5p")
    assert larger["status"] == "planned" and "100,663,296 bytes of VMEM" in smaller["reason"]


def test_a_buffer_that_is_written_while_a_copy_fills_it_is_a_race(run):
    [record] = run("interpret=true", "options.is_early=true", "fail_fast=true")
    assert record["accuracy"]["failed_checks"] == ["race"] and "k.py:12" in record["reason"]
