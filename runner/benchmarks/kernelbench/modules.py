"""Makes a kernel of a solution to a KernelBench problem. Repro scripts use it too."""

import __future__

import ast
import hashlib
import importlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from runner.standalone.by_position import by_position
from runner.standalone.module_class import BUILDING_SEED, built

Sizes = Mapping[str, tuple[Any, Any]]  # for each constant that is changed, the problem's own value and the new one


def run_file(path: str, sizes: Sizes, start: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Its names, with each size changed where it is assigned, so that what is derived from it follows."""
    module = ModuleType(f"problem_{hashlib.sha256(repr((path, sizes)).encode()).hexdigest()[:8]}")
    names = vars(module)
    names.update({name: value for name, value in start.items() if not name.startswith("__")}, __file__=path)
    sys.modules[module.__name__] = module
    if start:
        sys.path[:] = dict.fromkeys([str(Path(path).parent), *sys.path])
    flags = 0
    for node in ast.parse(Path(path).read_bytes(), path).body:
        code = compile(ast.Module([node], []), path, "exec", flags, dont_inherit=True)
        flags |= code.co_flags & __future__.annotations.compiler_flag
        exec(code, names)
        stored = code.co_names if isinstance(node, ast.Assign | ast.AnnAssign) else ()
        for name in (name for name in stored if name in sizes):
            (old, new), value = sizes[name], names.get(name)
            if isinstance(value, list | tuple | int | float | str | None) and _frozen(value) == old:
                names[name] = list(new) if isinstance(value, list) and isinstance(new, tuple) else new
    return names


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def built_for(problem: Mapping[str, Any], kind: Callable[..., nn.Module]) -> nn.Module:
    """Builds it as KernelBench does, where only the seed makes the weights of two modules agree."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(BUILDING_SEED)
        arguments = problem["get_init_inputs"]()
    return built(lambda: kind(*arguments))


def solution_class(problem: Mapping[str, Any], source: str, name: str, sizes: Sizes) -> Any:
    """A solution's file sees the problem's names, as it does in KernelBench."""
    if source == problem["__file__"]:
        names = problem
    else:
        names = run_file(source, sizes, problem) if source.endswith(".py") else vars(importlib.import_module(source))
    if name not in names:
        raise AttributeError(f"{Path(source).name} defines no {name}")
    return names[name]


def without_dropout(module: nn.Module) -> nn.Module:
    for part in module.modules():
        part.training = isinstance(part, nn.modules.batchnorm._NormBase)
    return module


def module_kernel(
    source: str,
    name: str,
    problem: str,
    sizes: Sizes,
    order: list[str],
    dtype: str,
    device: str,
    is_random: bool,
    has_weights: bool,
) -> Callable[..., Any]:
    names = run_file(problem, sizes)
    solution = solution_class(dict(names), source, name, sizes)
    if isinstance(solution, type):
        solution = built_for(names, solution).requires_grad_(False).to(device, getattr(torch, dtype))
        solution = without_dropout(solution) if is_random else solution
    elif has_weights:
        raise NotImplementedError(f"the problem has weights, so {name} must be a class that is built as Model is")
    return by_position(solution, order)
