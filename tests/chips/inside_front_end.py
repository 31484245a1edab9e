"""What Python runs, and no chip's compiler takes. test_inside.py runs this file."""

import pytest
import torch
import triton
import triton.language as tl

from runner.standalone.declining import is_deliberate
from tests.chips.inside import called, line_of, verdict

PLAIN_GLOBAL = 3


@triton.jit
def leaves_its_loop(x, n):
    for _ in range(n):
        break


@triton.jit
def changes_a_type(x, n):
    total = 0
    for _ in range(n):
        total += tl.load(x)


@triton.jit
def sets_a_name_in_one_branch(x, n):
    if n > 1:
        value = 1.0
    tl.store(x, value)


@triton.jit
def reads_a_plain_global(x, n):
    tl.store(x, PLAIN_GLOBAL)


@triton.jit
def calls_a_wrong_helper(x, n):
    leaves_its_loop(x, n)


@triton.jit
def copy(x, n, LIMIT: tl.constexpr = 4):
    tl.static_assert(LIMIT > 2, "too small")
    tl.store(x + 1, tl.load(x))


@pytest.mark.parametrize(
    ("kernel", "line"),
    [
        (leaves_its_loop, line_of(leaves_its_loop, 3)),
        (changes_a_type, "inside_front_end.py:"),
        (sets_a_name_in_one_branch, line_of(sets_a_name_in_one_branch, 4)),
        (reads_a_plain_global, line_of(reads_a_plain_global, 2)),
        (calls_a_wrong_helper, line_of(leaves_its_loop, 3)),
    ],
)
def test_it_fails_to_compile_at_its_line_every_time(kernel, line):
    for _ in range(2):
        found = verdict(lambda: kernel[1,](torch.ones(2), 2))
        assert found.startswith("compile: Triton cannot compile it for any chip") and f", at {line}" in found


@pytest.mark.parametrize("options", [{"num_warps": 3}, {"num_wraps": 4}], ids=str)
def test_an_option_that_no_chip_takes_fails(options):
    assert verdict(lambda: copy[1,](torch.ones(2), 2, **options)).startswith("compile")


def test_what_only_some_chips_take_passes():
    assert verdict(lambda: copy[1,](torch.ones(2), 2, waves_per_eu=2, multibuffer=True)) is None

    @triton.jit
    def short_dot(x):
        rows, depth = tl.arange(0, 16), tl.arange(0, 8)
        a = tl.load(x + rows[:, None] * 8 + depth[None, :])
        tl.store(x + rows[:, None] * 16 + rows[None, :], tl.dot(a, a.T))

    assert verdict(lambda: short_dot[1,](torch.ones(256).half())) is None


def test_a_static_assertion_declines():
    with pytest.raises(triton.CompilationError) as caught:
        called(lambda: copy[1,](torch.ones(2), 2, 1))
    assert is_deliberate(caught.value)
