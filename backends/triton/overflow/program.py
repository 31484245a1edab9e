"""Follows the integers and pointers of one program through the IR, and looks at each address that it uses."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from backends.triton.overflow.ttir import LABEL, Function, Operation
from backends.triton.overflow.values import INT32_END, Value, computed, constant, mapped, narrowed

Values = list[Value | None]
# For each operation that uses an address, which of its operands is the mask, if it has that many.
MASK_OF = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2, "tt.atomic_cas": 3, "tt.make_tensor_descriptor": 99}
ENDINGS = ("scf.yield", "scf.condition", "tt.return")
STEPS = ("arith.addi", "arith.subi", "tt.addptr")
# A loop runs this many turns, and then its last one. Values that grow by a fixed step are carried there.
FIRST_TURNS = 2


class Storage(NamedTuple):
    nbytes: int
    integers: Any = None  # its elements, if they are known and may be indices


class Wraps(Exception):
    pass


class Program:
    def __init__(self, grid: tuple[int, ...], index: tuple[int, ...], storages: Mapping[str, Storage]) -> None:
        self._places = {"tt.get_num_programs": grid, "tt.get_program_id": index}
        self._storages = storages
        self._values: dict[str, Value | None] = {}

    def run(self, function: Function, arguments: Values) -> None:
        """Raises Wraps at the first address that is not the one meant."""
        self._values = dict(zip(function.arguments, arguments, strict=True))
        with np.errstate(all="ignore"):
            self._region(function.body)

    def _region(self, operations: list[Operation], arguments: Values | None = None) -> Values:
        """Gives the operands of the operation that ends it."""
        label = None  # that a branch leads to; Triton's branches only go forward
        for operation in operations:
            if operation.name == LABEL and label in (None, operation.text):
                self._values |= zip(operation.results, arguments or [], strict=False)
                label = None
            elif label is None:
                operands = list(map(self._values.get, operation.operands))
                if operation.name in ENDINGS:
                    return operands
                if operation.name in ("cf.br", "cf.cond_br"):
                    label, arguments = self._branch(operation, operands)
                else:
                    self._values |= dict.fromkeys(operation.results)
                    self._values |= zip(operation.results, self._results(operation, operands), strict=False)
        return []

    def _branch(self, operation: Operation, operands: Values) -> tuple[str, Values]:
        """An early return is the first of two targets, so an unknown condition takes the second."""
        targets = re.findall(r"(\^\w+)(?:\(([^:]*):)?", operation.text)
        label, names = targets[0 if len(targets) == 1 or (operands[0] and operands[0].meant.all()) else 1]
        return label, [self._values.get(name.strip()) for name in names.split(",") if name]

    def _results(self, operation: Operation, operands: Values) -> Values:
        name = operation.name
        if name in self._places:
            return [constant(self._places[name]["xyz".index(operation.text.split()[0])])]
        if name in MASK_OF:
            mask = operands[MASK_OF[name]] if len(operands) > MASK_OF[name] else None
            if operands[0] and operands[0].tensor:
                self._check(operation, operands[0], mask or constant(1))
                return [self._loaded(operation, operands[0], mask)] if name == "tt.load" else []
            return []
        if name == "scf.if":
            is_taken = [True, True] if not operands[0] else [bool(operands[0].meant.all()), not operands[0].meant.all()]
            results = [
                self._region(region) for region, taken in zip(operation.regions, is_taken, strict=False) if taken
            ]
            return next(iter(results), [])
        if name == "scf.for":
            return self._for(operation, operands)
        if name == "scf.while":
            return self._while(operation, operands)
        return [] if operation.regions else [computed(operation, operands)]

    def _check(self, operation: Operation, pointer: Value, mask: Value) -> None:
        """Kernels also wrap on purpose, as in a hash. Then they stay inside their tensor, at a small offset."""
        if pointer.meant is pointer.actual:
            return
        end, size = self._storages[pointer.tensor].nbytes, max(1, operation.type.bits // 8)
        is_meant = (mask.meant != 0) & (pointer.meant >= 0) & (pointer.meant < end)
        is_outside = (pointer.actual < 0) | (pointer.actual >= end)
        goes_astray = is_meant & (is_outside | (pointer.meant >= INT32_END * size))
        passes_its_mask = (mask.actual != 0) & (mask.meant == 0) & is_outside
        if ((pointer.meant != pointer.actual) & (goes_astray | passes_its_mask)).any():
            raise Wraps(f"a 32-bit offset into {pointer.tensor} {pointer.cause}, and wraps: compute it in tl.int64")

    def _loaded(self, operation: Operation, pointer: Value, mask: Value | None) -> Value | None:
        integers = self._storages[pointer.tensor].integers
        if integers is None or operation.type.bits != 8 * integers.itemsize:
            return None
        found = integers[(pointer.meant // integers.itemsize).clip(0, len(integers) - 1)]
        return constant(found * mask.meant if mask else found)

    def _for(self, operation: Operation, operands: Values) -> Values:
        counter, *_ = operation.operands
        start, stop, step = operands[1:4]
        names, carried = operation.operands[4::2], operands[5::2]
        is_known = start and stop and step and int(step.meant) > 0
        turns = max(0, -(int(start.meant - stop.meant) // int(step.meant))) if is_known else 1  # type: ignore[union-attr]

        def turn(number: int, state: Values) -> Values:
            self._values |= zip(names, state, strict=True)
            self._values[counter] = mapped(lambda x, y: x + number * y, start, step) if start and step else start
            return self._region(operation.regions[0])

        return self._loop(operation, carried, turn, lambda number, state: number < turns)

    def _while(self, operation: Operation, operands: Values) -> Values:
        names, (before, body) = operation.operands[::2], operation.regions

        def ask(state: Values) -> Values:
            self._values |= zip(names, state, strict=True)
            return self._region(before)

        def goes_on(number: int, state: Values) -> bool:
            condition = ask(state)[0]
            return bool(condition.meant.all()) if condition else number == 0

        return ask(self._loop(operation, operands[1::2], lambda _, state: self._region(body, ask(state)[1:]), goes_on))[
            1:
        ]

    def _loop(
        self,
        operation: Operation,
        first: Values,
        turn: Callable[[int, Values], Values],
        goes_on: Callable[[int, Values], bool],
    ) -> Values:
        states = [first]
        for number in range(FIRST_TURNS + 1):
            if not goes_on(number, states[-1]):
                return states[-1]
            if number < FIRST_TURNS:
                states.append(turn(number, states[-1]))
        body = operation.regions[-1]
        makers = {result: each for each in body for result in each.results}
        steps = [makers.get(name) for name in body[-1].operands] if first else []

        def state_at(number: int) -> Values:
            return [_carried(step, number, *values) for step, *values in zip(steps, *states, strict=True)]

        last = FIRST_TURNS
        for power in range(31, -1, -1):
            if goes_on(last + 2**power, state_at(last + 2**power) if operation.name == "scf.while" else []):
                last += 2**power
        return turn(last, state_at(last) if last > FIRST_TURNS else states[-1])


def _carried(step: Operation | None, number: int, *values: Value | None) -> Value | None:
    """Gives a value at the start of a later turn, if it has grown by one step in each of the first."""
    first, second, third = values
    if not (first and second and third and step and step.name in STEPS):
        return None
    if (second.meant - first.meant != third.meant - second.meant).any():
        return None
    later = mapped(lambda x, y: x + (number - FIRST_TURNS) * (x - y), third, second)
    return narrowed(later, step.type.bits, step.line)
