"""Finds two programs of a launch that touch one address, where at least one changes it and nothing orders them.

Only atomic operations and volatile loads order programs: one that uses what it finds there comes after all that was
done before the earlier releases of that address.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

# Beyond so many addresses, the log forgets the reads of tensors that nothing has written so far.
MOST_LOGGED = 2**24
# An atomic operation on more addresses than this works on data, and is taken for no flag.
MOST_FLAGS = 64
# Addresses index arrays of their own span directly, unless that is longer than this and far longer than they are many.
DENSE_SPAN, DENSE_FACTOR = 2**22, 8


class Kind(Enum):
    """The values are the words of a finding."""

    READ = "reads"
    WRITE = "writes"
    # A store of what the address holds already. Like a read, it matters only if another program changes that.
    REWRITE = "stores to"
    ATOMIC = "atomically updates"
    # A compare-and-swap or a volatile load, by which kernels wait for a store of any kind.
    POLL = "polls"


# For each kind, the kinds that it conflicts with among the accesses that the interpreter ran before it, and after it.
_EARLIER = {
    Kind.READ: (Kind.WRITE, Kind.ATOMIC),
    Kind.WRITE: (Kind.WRITE, Kind.ATOMIC),
    Kind.REWRITE: (Kind.ATOMIC,),
    Kind.ATOMIC: (Kind.WRITE,),
}
_LATER = {Kind.READ: (Kind.WRITE, Kind.ATOMIC), Kind.REWRITE: (Kind.WRITE, Kind.ATOMIC)}


@dataclass(slots=True)
class Access:
    kind: Kind
    program: int
    line: str
    addresses: Any
    lowest: int
    highest: int
    size: int
    releases: bool = True
    acquires: bool = False  # it is set once the kernel uses the result
    time: int = 0


class Race(NamedTuple):
    first: Access
    second: Access
    address: int


class AccessLog:
    def __init__(self) -> None:
        self._by_storage: dict[int, list[Access]] = {}
        self._changed: set[int] = set()  # storages
        self._time = self._logged = 0

    def add(self, storage: int, access: Access) -> None:
        self._time = access.time = self._time + 1
        self._by_storage.setdefault(storage, []).append(access)
        if access.kind is not Kind.READ:
            self._changed.add(storage)
        self._logged += access.addresses.size
        if self._logged > MOST_LOGGED:
            self._by_storage, self._logged = {each: self._by_storage[each] for each in self._changed}, 0

    def first_race(self) -> Race | None:
        groups = [self._by_storage[storage] for storage in sorted(self._changed)]
        if 0 in self._by_storage:  # an access that spans several tensors, or goes to unknown ones, may meet any other
            groups = [sorted(itertools.chain(*self._by_storage.values()), key=lambda access: access.time)]
        order = _Order(groups)
        conflicts = (race for accesses in groups if _programs_overlap(accesses) for race in _conflicts(accesses))
        return next((race for race in conflicts if not order.holds(race.first, race.second)), None)


def _programs_overlap(accesses: Sequence[Access]) -> bool:
    spans: dict[int, tuple[int, int]] = {}
    for each in accesses:
        lowest, end = spans.get(each.program, (each.lowest, 0))
        spans[each.program] = min(lowest, each.lowest), max(end, each.highest + each.size)
    return any(earlier[1] > later[0] for earlier, later in itertools.pairwise(sorted(spans.values())))


def _conflicts(accesses: Sequence[Access]) -> Iterator[Race]:
    """Sets each access against the nearest changes of its addresses by other programs, before it and after it."""
    cells, count, unit = _cells(accesses)
    numbers = range(len(accesses))
    for order, against in ((numbers, _EARLIER), (numbers[::-1], _LATER)):
        if not any(each.kind in against for each in accesses):
            continue
        # For each cell, one more than the number of that nearest access.
        kinds = {each.kind for each in accesses}
        nearest: dict[Kind, Any] = {
            kind: np.zeros(count, np.int32) for kind in (Kind.WRITE, Kind.ATOMIC) if kind in kinds
        }
        # A program that reads what it has stored itself gets that value, whoever else has stored the same.
        rewriter = np.zeros(count, np.int32) if against is _EARLIER and Kind.REWRITE in kinds else None
        for program, group in itertools.groupby(order, lambda number: accesses[number].program):
            run = list(group)
            for number in run:
                access, own = accesses[number], cells[number]
                for kind in (kind for kind in against.get(access.kind, ()) if kind in nearest):
                    others = nearest[kind][own]
                    if rewriter is not None and access.kind is Kind.READ:
                        others = others * (rewriter[own] != program + 1)
                    if others.any():
                        yield from _races_with(access, others, accesses, unit)
                if rewriter is not None and access.kind is Kind.REWRITE:
                    rewriter[own] = program + 1
            for number in (number for number in run if accesses[number].kind in nearest):
                nearest[accesses[number].kind][cells[number]] = number + 1


def _races_with(access: Access, others: Any, accesses: Sequence[Access], unit: int) -> Iterator[Race]:
    for other, lane in zip(*np.unique(others, return_index=True), strict=True):
        if other and accesses[other - 1].program != access.program:
            first, second = sorted([access, accesses[other - 1]], key=lambda each: each.time)
            yield Race(first, second, int(access.addresses[lane // (access.size // unit)]))


def _cells(accesses: Sequence[Access]) -> tuple[list[Any], int, int]:
    """Numbers the memory in cells of the smallest element. Gives each access's cells, their count, and their size."""
    unit, lowest = math.gcd(*{each.size for each in accesses}), min(each.lowest for each in accesses)
    cells = [(each.addresses - lowest) >> (unit.bit_length() - 1) for each in accesses]
    cells = [
        own if each.size == unit else (own[:, None] + np.arange(each.size // unit)).ravel()
        for own, each in zip(cells, accesses, strict=True)
    ]
    span, sizes = (max(each.highest + each.size for each in accesses) - lowest) // unit + 1, list(map(len, cells))
    if span <= max(DENSE_SPAN, DENSE_FACTOR * sum(sizes)):
        return cells, span, unit
    used, numbers = np.unique(np.concatenate(cells), return_inverse=True)
    return np.split(numbers, np.cumsum(sizes)[:-1]), len(used), unit


# For each other program, the time up to which its accesses are known to have happened.
_Clock = dict[int, int]


class _Order:
    def __init__(self, groups: list[list[Access]]) -> None:
        self._groups = groups

    def holds(self, first: Access, second: Access) -> bool:
        clocks = (clock for time, clock in reversed(self._clocks.get(second.program, [])) if time < second.time)
        return next(clocks, {}).get(first.program, 0) >= first.time

    @cached_property
    def _clocks(self) -> dict[int, list[tuple[int, _Clock]]]:
        """Gives each program's clock after each time that it acquires."""
        small = [each for group in self._groups for each in group if each.addresses.size <= MOST_FLAGS]
        acquired = {address for each in small if each.acquires for address in each.addresses.tolist()}
        flags: dict[int, _Clock] = {address: {} for address in acquired}
        clocks: dict[int, list[tuple[int, _Clock]]] = {}
        for access in sorted(small, key=lambda each: each.time) if flags else ():
            own, touched = (
                clocks.setdefault(access.program, [(0, {})]),
                acquired.intersection(access.addresses.tolist()),
            )
            if access.acquires:
                own.append((access.time, _joined(own[-1][1], *(flags[address] for address in touched))))
            if access.releases and access.kind is not Kind.READ:
                for address in touched:
                    flags[address] = _joined(flags[address], own[-1][1], {access.program: access.time})
        return clocks


def _joined(first: _Clock, *others: _Clock) -> _Clock:
    joined = dict(first)
    for program, time in itertools.chain.from_iterable(clock.items() for clock in others):
        if time > joined.get(program, 0):
            joined[program] = time
    return joined
