"""Arithmetic on a shape's fields, as op and case files write it. It is parsed by `ast` and never executed as Python."""

import ast
import math
import operator
from collections.abc import Callable
from functools import cache
from itertools import chain, repeat
from typing import Any, Protocol

LONGEST_TEXT, LARGEST_NUMBER, LARGEST_POWER = 1000, 2**256, 256
_NUMBERS = frozenset({int, float, bool})


class Scope(Protocol):
    def __getitem__(self, name: str, /) -> Any: ...


Compiled = Callable[[Scope], Any]


class BadExpression(ValueError):
    pass


class Expression(str):
    """Numbers, names, arithmetic, comparisons, `and`, `or`, `not`, `a if b else c`, lists and FUNCTIONS."""

    def __call__(self, scope: Scope) -> Any:
        try:
            return _parsed(self)[0](scope)
        except (ArithmeticError, TypeError, ValueError) as error:
            if isinstance(error, BadExpression):
                raise
            raise BadExpression(f"cannot compute {self} ({error})") from error

    @property
    def names(self) -> tuple[str, ...]:
        """The names that it reads. Raises BadExpression if the text is not a valid expression."""
        return _parsed(self)[1]


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _for_each(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of numbers that also takes lists, so that one formula serves one length and a list of lengths."""

    def apply(*values: Any) -> Any:
        lists = [value for value in values if type(value) is tuple]
        # Text or a list, multiplied by a large number, would fill the memory.
        if str in map(type, values) or (lists and not _NUMBERS.issuperset(map(type, chain(*lists)))):
            raise TypeError("only numbers can be computed with")
        if lists:
            result: Any = tuple(map(function, *(value if type(value) is tuple else repeat(value) for value in values)))
        else:
            result = function(*values)
        if (max(map(abs, result), default=0) if lists else abs(result)) > LARGEST_NUMBER:
            raise OverflowError("the result is too large")
        return result

    return apply


def _power(base: float, exponent: float) -> float:
    return math.inf if abs(exponent) > LARGEST_POWER else base**exponent


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: _for_each(each) for each in (min, max, abs, ceil_div, math.ceil, math.floor, math.sqrt)},
    "triangle": _for_each(lambda rows: max(rows, 0) * (rows + 1) // 2),
    # These take a list, or one number that stands for a list of equal numbers. A huge batch is then never spelt out.
    "total": lambda value, count: sum(value) if isinstance(value, tuple) else value * count,
    "largest": lambda value: max(value, default=0) if isinstance(value, tuple) else value,
    "first": lambda value, count: value[:count] if isinstance(value, tuple) else value,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: _for_each(operator.add),
    ast.Sub: _for_each(operator.sub),
    ast.Mult: _for_each(operator.mul),
    ast.Div: _for_each(operator.truediv),
    ast.FloorDiv: _for_each(operator.floordiv),
    ast.Mod: _for_each(operator.mod),
    ast.Pow: _for_each(_power),
    ast.USub: _for_each(operator.neg),
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda value, values: value in values,
    ast.NotIn: lambda value, values: value not in values,
}
_CONSTANTS = {"true": True, "false": False, "null": None}


@cache
def _parsed(text: str) -> tuple[Compiled, tuple[str, ...]]:
    if len(text) > LONGEST_TEXT:
        raise BadExpression(f"an expression may have at most {LONGEST_TEXT:,} characters")
    names: list[str] = []
    try:
        return _compiled(ast.parse(text.strip(), mode="eval").body, names), tuple(dict.fromkeys(names))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise BadExpression(f"{text[:60]!r} is not arithmetic on fields, such as 2*width or k//128") from error


def _compiled(node: ast.expr, names: list[str]) -> Compiled:
    def applied(function: Callable[..., Any], *operands: ast.expr) -> Compiled:
        parts = [_compiled(operand, names) for operand in operands]
        if len(parts) == 2:  # by far the most common, and twice as fast this way
            left, right = parts
            return lambda scope: function(left(scope), right(scope))
        return lambda scope: function(*[part(scope) for part in parts])

    match node:
        case ast.Constant(value=int() | float() | str() | None as constant):
            return lambda scope: constant
        case ast.Name(id=name) if name in _CONSTANTS:
            return lambda scope: _CONSTANTS[name]
        case ast.Name(id=name):
            names.append(name)
            return operator.itemgetter(name)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return applied(lambda *values: values, *items)
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return applied(_OPERATORS[type(op)], operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return applied(_OPERATORS[type(op)], left, right)
        case ast.Compare(left=left, ops=ops, comparators=rest) if all(type(op) in _OPERATORS for op in ops):
            tests = [_OPERATORS[type(op)] for op in ops]
            return applied(lambda *x: all(test(x[at], x[at + 1]) for at, test in enumerate(tests)), left, *rest)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
            return applied(FUNCTIONS[name], *arguments)
        case ast.BoolOp(op=op, values=[left, *rest]):
            one, other = _compiled(left, names), _compiled(ast.BoolOp(op, rest) if rest[1:] else rest[0], names)
            if isinstance(op, ast.And):
                return lambda scope: one(scope) and other(scope)
            return lambda scope: one(scope) or other(scope)
        case ast.IfExp(test=test, body=body, orelse=orelse):
            holds, then, otherwise = (_compiled(part, names) for part in (test, body, orelse))
            return lambda scope: then(scope) if holds(scope) else otherwise(scope)
    raise SyntaxError
