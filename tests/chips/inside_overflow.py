"""Offsets that wrap, and those that only look as if they might. test_inside.py runs this file."""

import pytest
import torch
import triton
import triton.language as tl

from tests.chips.inside import line_of, verdict

WIDTH = 4096
ROWS = 2**31 // WIDTH  # the most that 32 bits reach


@triton.jit
def by_row(x, rows, width, table):
    tl.store(x + tl.program_id(0) * width + tl.arange(0, 64), 0)


@triton.jit
def widened_too_late(x, rows, width, table):
    tl.store(x + (tl.program_id(0) * width).to(tl.int64) + tl.arange(0, 64), 0)


@triton.jit
def narrowed_again(x, rows, width, table):
    tl.store(x + (tl.program_id(0).to(tl.int64) * width).to(tl.int32), 0)


@triton.jit
def in_a_loop(x, rows, width, table):
    for row in range(tl.program_id(0), rows, 7):
        tl.store(x + row * width, 0)


@triton.jit
def carried_in_a_while(x, rows, width, table):
    row, offset = 0, 0
    while row < rows:
        tl.store(x + offset, 0)
        row += 1
        offset += width


@triton.jit
def backwards_after_a_return(x, rows, width, table):
    if tl.program_id(0) >= rows:
        return
    tl.store(x + (rows - 1 - tl.program_id(0)) * width, 0)


@triton.jit
def through_a_table(x, rows, width, table):
    tl.store(x + tl.load(table + tl.program_id(0) % 100) * width, 0)


@triton.jit
def in_masked_tiles(x, rows, width, table):
    row = (tl.program_id(0) // 64 * 64 + tl.arange(0, 64))[:, None]
    tl.store(x + row * width + tl.arange(0, 16)[None, :], 0, row < rows)


@triton.jit
def widened(x, rows, width, table):
    tl.store(x + tl.program_id(0).to(tl.int64) * width + tl.arange(0, 64), 0)


@triton.jit
def steps_its_pointer(x, rows, width, table):
    for _ in range(rows):
        tl.store(x, 0)
        x += width


@triton.jit
def masks_what_wraps(x, rows, width, table):
    row = tl.program_id(0) + tl.arange(0, 64)
    tl.store(x + row * width, 0, row < 2**31 // 4096)


@triton.jit
def hashes_on_purpose(x, rows, width, table):
    tl.store(x + ((tl.program_id(0) * 1640531527 >> 7) & 1023), 0)


@triton.jit
def unsigned_offsets(x, rows, width, table):
    tl.store(x + (tl.program_id(0).to(tl.uint32) * width.to(tl.uint32)).to(tl.int64), 0)


def found(kernel, rows):
    x, table = torch.empty(rows, WIDTH, dtype=torch.int8, device="meta"), torch.zeros(100, dtype=torch.int32)
    table[37] = rows - 1
    return verdict(lambda: kernel[rows,](x, rows, WIDTH, table), is_run=False, has_data=False)


WRAPPING = [by_row, widened_too_late, narrowed_again, in_a_loop, carried_in_a_while, backwards_after_a_return]
WRAPPING += [through_a_table, in_masked_tiles]


@pytest.mark.parametrize("kernel", WRAPPING, ids=lambda kernel: kernel.__name__)
def test_it_wraps_from_the_first_row_past_32_bits(kernel):
    assert found(kernel, ROWS) is None
    assert found(kernel, ROWS + 1).startswith(
        f"index_overflow: in {kernel.__name__}, a 32-bit offset into x reaches 2,147,"
    )


@pytest.mark.parametrize(
    "kernel",
    [widened, steps_its_pointer, masks_what_wraps, hashes_on_purpose, unsigned_offsets],
    ids=lambda kernel: kernel.__name__,
)
def test_it_does_not_wrap(kernel):
    assert found(kernel, ROWS + 1000) is None


def test_the_line_is_that_of_the_product():
    assert f"at {line_of(by_row, 2)}, and wraps" in found(by_row, ROWS + 1)
