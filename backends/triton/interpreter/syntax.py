"""Rewrites a Triton function as Python that means what it means to the compiler."""

import ast
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from backends.triton.interpreter import programs
from backends.triton.source_lines import first_line_of, place

# The code of the rewritten functions that are not Triton's own.
_KERNEL_CODE: set[CodeType] = set()
# By the id of the Triton function, which is kept beside it. Its own hash takes long, and may raise.
_REWRITTEN: dict[int, tuple[Any, Callable[..., Any]]] = {}


def rewritten(function: Any) -> Callable[..., Any]:
    if id(function) not in _REWRITTEN:
        _REWRITTEN[id(function)] = function, _rewrite(function)
    return _REWRITTEN[id(function)][1]


def is_kernel_code(frame: FrameType) -> bool:
    return frame.f_code in _KERNEL_CODE


def current_line() -> str:
    """Names the innermost line of a kernel that is running in this thread."""
    frame = inspect.currentframe()
    while frame and not is_kernel_code(frame):
        frame = frame.f_back
    return place(frame.f_code.co_filename, frame.f_lineno) if frame else "an unknown line"


def _rewrite(function: Any) -> Callable[..., Any]:
    original, tree = function.fn, ast.parse(function.src)
    [definition] = tree.body
    assert isinstance(definition, ast.FunctionDef)
    # These were evaluated where the function was defined, and may name what is no longer in reach.
    arguments, definition.returns = definition.args, None
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    tree = ast.fix_missing_locations(interpreter.ASTTransformer().visit(_AsCompiled().visit(tree)))
    ast.increment_lineno(tree, first_line_of(function) - 1)
    names = vars(interpreter) | original.__globals__ | dict(inspect.getclosurevars(original).nonlocals)
    defined: dict[str, Any] = {}
    exec(compile(tree, original.__code__.co_filename, "exec"), names | {"_as_compiled": _HELPERS}, defined)
    new = defined[definition.name]
    new.__defaults__, new.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    if not original.__module__.startswith("triton."):
        _KERNEL_CODE.add(new.__code__)
    return new


class _AsCompiled(ast.NodeTransformer):
    """Rewrites the Python that means something else to Triton's compiler."""

    @staticmethod
    def call(name: str, at: ast.AST, *args: ast.expr) -> ast.expr:
        function = ast.Subscript(ast.Name("_as_compiled", ast.Load()), ast.Constant(name), ast.Load())
        return ast.copy_location(ast.Call(function, list(args), []), at)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        result, *others = map(self.visit, node.values)
        for other in others:
            later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), other)
            result = self.call(type(node.op).__name__, node, result, later)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return self.call("Not", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = self.call("callable", node, node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        is_read = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return self.call("value", node, node.value) if is_read else node

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        node.test = self.call("If", node.test, node.test)
        return node

    visit_IfExp = visit_If

    def visit_While(self, node: ast.While) -> ast.While:
        self.generic_visit(node)
        node.test = self.call("While", node.test, node.test)
        return node

    def visit_For(self, node: ast.For) -> ast.For:
        is_range = isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func).rpartition(".")[2] == "range"
        self.generic_visit(node)
        if is_range and isinstance(node.iter, ast.Call):
            node.iter.func = self.call("loop", node.iter, node.iter.func)
        return node


def _is_block(value: Any) -> bool:
    return isinstance(value, tl.tensor) and value.type.is_block()


def _loop(function: Any, *bounds: Any, **how: Any) -> Iterator[Any]:
    """The counter is a tensor, as wide as the bounds."""
    is_wide = any(x.dtype.int_bitwidth > 32 if isinstance(x, tl.tensor) else x and x >= 2**31 for x in bounds)
    return (tl.full((), i, tl.int64 if is_wide else tl.int32) for i in function(*bounds, **how))


def _extreme(function: Any, *args: Any, **how: Any) -> Any:
    if not any(isinstance(x, tl.tensor) for x in args):
        return function(*args, **how)
    return functools.reduce(functools.partial(tl.minimum if function is min else tl.maximum, **how), args)


def _callable(function: Any) -> Any:
    """Triton's interpreter adapts only those of the language's functions that are looked up in `tl`."""
    if function is min or function is max:
        return functools.partial(_extreme, function)
    if getattr(function, "__module__", None) == "triton.language.extra.libdevice":  # a stub for each vendor's
        function = getattr(importlib.import_module(_LIBDEVICE), function.__name__)
    if not tl.core.is_builtin(function):
        return function
    if getattr(function, "__name__", "") in ("reduce", "associative_scan", "static_assert") and inspect.isfunction(
        function
    ):
        return getattr(tl, function.__name__)
    return functools.partial(function, **_CONTEXT)


def _if(condition: Any) -> Any:
    """Refuses a block as a condition, which only the combining function of a reduction can bring here."""
    if _is_block(condition) and condition.handle.data.size > 1:
        raise ValueError("a block cannot be the condition of an if")
    return condition


def _while(condition: Any) -> Any:
    programs.running().before_iteration()
    return condition


_IS_FOR_ASCEND = not hasattr(interpreter, "interpreter_semantic")
_LIBDEVICE = f"triton.language.extra.{'ascend' if _IS_FOR_ASCEND else 'cuda'}.libdevice"
# What the language's functions build their operations with.
_CONTEXT = (
    {"_builder": interpreter.interpreter_builder} if _IS_FOR_ASCEND else {"_semantic": interpreter.interpreter_semantic}
)
_HELPERS = {
    "And": lambda x, later: (x != 0) & (later() != 0) if _is_block(x) else x and later(),
    "Or": lambda x, later: (x != 0) | (later() != 0) if _is_block(x) else x or later(),
    "Not": lambda x: x == 0 if _is_block(x) else not x,
    "If": _if,
    "While": _while,
    "value": lambda x: getattr(x, "value", x),  # the interpreter passes a constexpr without its wrapper
    "callable": _callable,
    "loop": lambda function: functools.partial(_loop, function),
}
