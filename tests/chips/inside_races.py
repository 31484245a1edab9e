"""Races between programs, and the ways of ordering them that are right. test_inside.py runs this file."""

import pytest
import torch
import triton
import triton.language as tl

from tests.chips.inside import line_of, verdict

PROGRAMS = 4


@triton.jit
def lost_update(x, out, flags):
    total = tl.load(out) + tl.load(x + tl.program_id(0))
    tl.store(out, total)


@triton.jit
def first_program_zeroes(x, out, flags):
    if tl.program_id(0) == 0:
        tl.store(out, 0.0)
    tl.atomic_add(out, tl.load(x + tl.program_id(0)))


@triton.jit
def shifts_in_place(x, out, flags):
    tl.store(x + tl.program_id(0), tl.load(x + (tl.program_id(0) + 1) % 4))


@triton.jit
def tiles_overlap(x, out, flags):
    tl.store(out + tl.program_id(0) * 2 + tl.arange(0, 4), tl.load(x + tl.program_id(0)))


@triton.jit
def reads_a_sum_too_early(x, out, flags):
    tl.atomic_add(out, tl.load(x + tl.program_id(0)))
    if tl.program_id(0) == 3:
        tl.store(out + 1, tl.load(out))


@triton.jit
def atomics_around_a_lost_update(x, out, flags):
    tl.atomic_add(flags, 1)
    tl.store(out, tl.load(out) + tl.load(x + tl.program_id(0)))
    tl.atomic_add(flags, 1)


@triton.jit
def relaxed_lock(x, out, flags):
    while tl.atomic_cas(flags, 0, 1, sem="relaxed") == 1:
        pass
    tl.store(out, tl.load(out) + tl.load(x + tl.program_id(0)))
    tl.atomic_xchg(flags, 0, sem="relaxed")


@triton.jit
def a_lock_for_each_program(x, out, flags):
    while tl.atomic_cas(flags + tl.program_id(0), 0, 1) == 1:
        pass
    tl.store(out, tl.load(out) + tl.load(x + tl.program_id(0)))
    tl.atomic_xchg(flags + tl.program_id(0), 0)


@triton.jit
def signals_before_it_writes(x, out, flags):
    ticket = tl.atomic_add(flags, 1)
    tl.store(out + 1 + tl.program_id(0), tl.load(x + tl.program_id(0)))
    if ticket == 3:
        tl.store(out, tl.sum(tl.load(out + 1 + tl.arange(0, 4))))


@triton.jit
def bytes_of_one_word(x, out, flags):
    if tl.program_id(0) == 0:
        tl.store(flags, 0x01020304)
    if tl.program_id(0) == 1:
        tl.store(flags.to(tl.pointer_type(tl.int8)) + 2, 9)


@triton.jit
def atomic_sum(x, out, flags):
    tl.atomic_add(out, tl.load(x + tl.program_id(0)), sem="relaxed")


@triton.jit
def locked(x, out, flags):
    while tl.atomic_cas(flags, 0, 1) == 1:
        pass
    tl.store(out, tl.load(out) + tl.load(x + tl.program_id(0)))
    tl.atomic_xchg(flags, 0)


@triton.jit
def last_program_sums(x, out, flags):
    tl.store(out + 1 + tl.program_id(0), tl.load(x + tl.program_id(0)))
    if tl.atomic_add(flags, 1) == 3:
        tl.store(out, tl.sum(tl.load(out + 1 + tl.arange(0, 4))))
        tl.store(flags, 0)


@triton.jit
def all_store_the_same(x, out, flags):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, 4))))
    tl.store(out + 1 + tl.program_id(0), tl.load(out))


@triton.jit
def waits_for_later_programs(x, out, flags):
    own = tl.program_id(0)
    if own < 3:
        while tl.load(flags + own + 1, volatile=True) == 0:
            pass
    tl.store(out + own, tl.load(out + own + 1) + tl.load(x + own))
    tl.atomic_xchg(flags + own, 1)


@triton.jit
def barrier(flag):
    tl.atomic_add(flag, 1)
    while tl.atomic_add(flag, 0) < 4:
        pass


@triton.jit
def two_barriers(x, out, flags):
    own = tl.program_id(0)
    tl.store(out + own, tl.load(x + own))
    barrier(flags)
    total = tl.sum(tl.load(out + tl.arange(0, 4)))
    barrier(flags + 1)
    tl.store(out + own, total + own)


@triton.jit
def never_unlocks(x, out, flags):
    while tl.atomic_cas(flags, 0, 1) == 1:
        pass


def run(kernel):
    x, out, flags = torch.arange(1.0, PROGRAMS + 1), torch.zeros(16), torch.zeros(8, dtype=torch.int32)
    return verdict(lambda: kernel[PROGRAMS,](x, out, flags)), out[0].item()


RACY = [lost_update, first_program_zeroes, shifts_in_place, tiles_overlap, reads_a_sum_too_early, relaxed_lock]
RACY += [atomics_around_a_lost_update, a_lock_for_each_program, signals_before_it_writes, bytes_of_one_word]
ORDERED = [atomic_sum, locked, last_program_sums, all_store_the_same, waits_for_later_programs, two_barriers]


@pytest.mark.parametrize("kernel", RACY, ids=lambda kernel: kernel.__name__)
def test_a_race_is_found(kernel):
    assert run(kernel)[0].startswith("race: program")


@pytest.mark.parametrize("kernel", ORDERED, ids=lambda kernel: kernel.__name__)
def test_ordered_programs_pass_with_the_right_sum(kernel):
    assert run(kernel) == (None, 10)


def test_a_race_names_both_lines():
    store, load = line_of(lost_update, 3), line_of(lost_update, 2)
    assert f"program 0 writes out + 0 at {store}, program 1 reads it at {load}," in run(lost_update)[0]


def test_a_wait_without_end_is_stopped():
    with pytest.raises(RuntimeError, match=f"waits for ever.*, at {line_of(never_unlocks, 2)}"):
        run(never_unlocks)
