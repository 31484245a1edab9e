"""An A10's limits, from its real compiler. test_inside.py runs this file."""

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources

from backends.triton import builds
from backends.triton.toolchain import TOOLCHAIN
from runner.core.errors import Undecided
from tests.chips.inside import verdict


@triton.jit
def product(x, K: tl.constexpr):
    rows, depth = tl.arange(0, 64), tl.arange(0, K)
    a, b = tl.load(x + rows[:, None] * K + depth[None, :]), tl.load(x + depth[:, None] * 64 + rows[None, :])
    tl.store(x + rows[:, None] * 64 + rows[None, :], tl.dot(a, b))


@triton.jit
def nothing(x):
    pass


def compiled(kernel, grid=(1,), dtype=torch.float16, **constants):
    return verdict(lambda: kernel[grid](torch.empty(2**16, dtype=dtype), **constants), is_run=False)


def tuned(*depths):
    return triton.autotune([triton.Config({"K": depth}) for depth in depths], [])(product)


def test_a_launch_is_listed_with_the_compilers_figures():
    assert compiled(product, (3, 2), K=64) is None
    [launch] = TOOLCHAIN.job.launches
    assert (launch["name"], launch["grid"], launch["config"]["K"], launch["shared_bytes"]) == (
        "product",
        [3, 2, 1],
        64,
        8192,
    )
    assert 32 <= launch["registers"] <= 255 and launch["spill_bytes"] == 0


def test_too_much_shared_memory_and_too_many_threads():
    assert compiled(product, K=512).startswith("resources: product needs 131,072 bytes of shared memory, of 101,376")
    assert compiled(nothing, num_warps=64).startswith(("resources: nothing needs 2,048 threads", "compile"))


def test_a_config_that_does_not_fit_is_a_fault_only_if_none_does():
    assert compiled(tuned(512, 64)) is None
    assert [launch["fits"] for launch in TOOLCHAIN.job.launches] == [False, True]
    assert compiled(tuned(512, 512)).startswith("resources: none of 2 configs fits")


def test_a_wrapper_may_catch_the_refusal_and_try_a_smaller_block():
    def wrapper():
        try:
            product[1,](torch.empty(2**16).half(), 512)
        except OutOfResources:
            product[1,](torch.empty(2**16).half(), 64)

    assert verdict(wrapper, is_run=False) is None


def test_each_axis_of_the_grid_has_its_limit():
    assert compiled(nothing, (2**31 - 1, 65535, 65535)) is None
    assert (
        compiled(nothing, (1, 1, 65536))
        == "grid: nothing has 65,536 programs on axis 2 of its grid, where the a10 takes 65,535"
    )


def test_what_only_other_chips_take_fails():
    assert "for the a10: type fp8e4nv not supported" in compiled(product, dtype=torch.float8_e4m3fn, K=64)
    assert compiled(nothing, waves_per_eu=2).startswith("compile")


def test_a_build_has_a_deadline(monkeypatch):
    monkeypatch.setattr(builds, "DEADLINE_SECONDS", 1)
    monkeypatch.setitem(builds._BUILDERS, "cuda", lambda *_: sum(range(10**12)))
    with pytest.raises(Undecided, match="compiling product for the a10 took over"):
        compiled(product, K=32)
