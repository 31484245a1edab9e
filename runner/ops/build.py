"""Builds the problem of a shape, whatever kind its op is."""

import importlib
from pkgutil import iter_modules, resolve_name

from runner.ops.builders.backward import backward
from runner.ops.builders.windowed import windowed
from runner.ops.problem import BuildContext, Problem
from runner.opspec.live_part import live_part
from runner.opspec.shape import Shape

# Any other op's module is small, and is imported by the first job that needs it.
LARGE_PACKAGES = ("runner.ops.builders", "runner.ops.attention", "runner.ops.deepseek_v4", "runner.ops.matmul")


def import_builders() -> None:
    for package in map(importlib.import_module, LARGE_PACKAGES):
        for module in iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


def build(shape: Shape, context: BuildContext) -> Problem:
    builder = resolve_name(shape.op.code.builder)
    part = live_part(shape) if context.may_window else None
    forward = windowed(builder(part.shape, context), part, context) if part else builder(shape, context)
    return backward(forward, context) if context.grad else forward
