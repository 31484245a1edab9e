"""Integers and pointers of Triton's IR, each as the kernel means it and as a chip computes it."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from backends.triton.overflow.ttir import Operation

INT32_END = 2**31


class Value(NamedTuple):
    """Axes along which it is constant may have a length of 1. A value that is not known is None."""

    meant: Any  # as if 32-bit arithmetic had 64 bits. For a pointer, the bytes from the start of its tensor's storage
    actual: Any  # the very same array, until something wraps
    cause: str = ""  # the first operation that wrapped, in words
    tensor: str = ""  # that a pointer points into


def constant(number: Any, tensor: str = "") -> Value:
    array = np.asarray(number, np.int64)
    return Value(array, array, tensor=tensor)


def mapped(function: Callable[..., Any], *operands: Value) -> Value:
    meant = function(*(each.meant for each in operands))
    is_alike = all(each.meant is each.actual for each in operands)
    actual = meant if is_alike else function(*(each.actual for each in operands))
    cause, tensor = (next(filter(None, parts), "") for parts in list(zip(*operands, strict=True))[2:])
    return Value(meant, actual, cause, tensor)


def narrowed(value: Value, bits: int, line: str) -> Value:
    """Wraps it to its type. Only at 32 bits is that taken for unmeant."""
    if bits >= 64 or value.tensor:
        return value
    if bits < 32:
        return mapped(lambda x: x & 1 if bits == 1 else _wrapped(x, bits), value)
    lowest, highest = int(value.actual.min()), int(value.actual.max())
    if lowest >= -INT32_END and highest < INT32_END:
        return value
    cause = value.cause or f"reaches {highest if highest >= INT32_END else lowest:,} at {line}"
    return Value(value.meant, _wrapped(value.actual, 32), cause)


def _wrapped(x: Any, bits: int) -> Any:
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _unsigned(x: Any, bits: int) -> Any:
    return np.where(x < 0, x + 2 ** min(bits, 62), x)


def _quotient(x: Any, y: Any) -> Any:
    return (x - np.fmod(x, y)) // y


_SIGNED: dict[str, Callable[..., Any]] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "divsi": _quotient,
    "remsi": np.fmod,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "absi": np.abs,
    **dict.fromkeys(("extsi", "trunci"), lambda x: x),
}
_UNSIGNED: dict[str, Callable[..., Any]] = {
    "divui": _quotient,
    "remui": np.fmod,
    "shrui": np.right_shift,
    "minui": np.minimum,
    "maxui": np.maximum,
    "extui": lambda x: x,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
# With one operand unknown, these give the other: an unknown offset may be 0, and an unknown mask may be true.
_SKIPPING_UNKNOWNS = ("addi", "addptr", "andi")


def computed(operation: Operation, operands: list[Value | None]) -> Value | None:
    """Evaluates an operation that has no regions and touches no memory."""
    name, kind, known = operation.name.partition(".")[2], operation.type, [each for each in operands if each]
    if not (kind.is_integer or kind.is_pointer):
        return None
    if len(known) < len(operands):
        if name == "select":
            return operands[1] or operands[2]
        is_skipped = name in _SKIPPING_UNKNOWNS and (name != "andi" or kind.bits == 1)
        return (operands[0] if name == "addptr" else next(iter(known), None)) if is_skipped else None
    if name in _SIGNED:
        return narrowed(mapped(_SIGNED[name], *known), kind.bits, operation.line)
    if name in _UNSIGNED:
        bits = _bits_of_operands(operation)
        result = mapped(lambda *xs: _UNSIGNED[name](*(_unsigned(x, bits) for x in xs)), *known)
        return narrowed(result, kind.bits, operation.line)
    if name == "cmpi":
        predicate = operation.text.split(",")[0].strip()
        read = (lambda x: _unsigned(x, kind.bits)) if predicate[0] == "u" else (lambda x: x)
        return mapped(lambda x, y: _COMPARISONS[predicate[-2:]](read(x), read(y)).astype(np.int64), *known)
    if name == "addptr":
        return mapped(lambda pointer, offset: pointer + offset * max(1, kind.bits // 8), *known)
    if name == "select":
        return mapped(np.where, *known) if known[1].tensor == known[2].tensor else None
    return _shaped(name, operation, known)


def _shaped(name: str, operation: Operation, operands: list[Value]) -> Value | None:
    """Evaluates an operation that makes a block, or rearranges one."""
    shape, numbers = (
        operation.type.shape,
        [int(each) for each in re.findall(r"(?<![\w.%#-])-?\d+(?![\w.])", operation.text)],
    )
    if name == "constant":
        is_one_number = "[" not in operation.text and '"' not in operation.text
        return (
            constant(np.full([1] * len(shape), numbers[0] if numbers else "true" in operation.text))
            if is_one_number
            else None
        )
    if name == "make_range":
        return constant(np.arange(min(numbers), max(numbers)))
    if name == "broadcast" or (name == "bitcast" and operation.type.is_pointer):
        return operands[0]
    if name == "splat":
        return mapped(lambda x: x.reshape([1] * len(shape)), *operands)
    if name == "expand_dims":
        return mapped(lambda x: np.expand_dims(x, numbers[0]), *operands)
    if name == "trans" and numbers:
        return mapped(lambda x: np.transpose(x, numbers), *operands)
    if name == "reshape" and (source := re.search(r": tensor<((?:\d+x)+)", operation.text)):
        before = list(map(int, source[1].split("x")[:-1]))
        return mapped(lambda x: np.broadcast_to(x, before).reshape(shape), *operands)
    return None


def _bits_of_operands(operation: Operation) -> int:
    found = re.search(r"i(\d+)", operation.text.rpartition(" : ")[2])
    return int(found[1]) if found else 64
